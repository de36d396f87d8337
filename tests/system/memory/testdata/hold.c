// hold KIND MIB holds one kind of memory, prints "ready", and waits for the end of its input.
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, SPAN_OF_A_TABLE = 2 << 20, CHILDREN = 3, SYSV_KEY = 4242 };

static void check(int ok, const char *what) {
	if (!ok) { perror(what); exit(1); }
}

static char *touch(char *memory, size_t bytes) {
	check(memory != MAP_FAILED, "mapping");
	for (size_t i = 0; i < bytes; i += PAGE) ((volatile char *)memory)[i] = 1;
	return memory;
}

static char *map(int fd, size_t bytes, int flags) {
	return touch(mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0), bytes);
}

static int filled(int fd, size_t bytes) {
	check(fd >= 0 && fallocate(fd, 0, 0, bytes) == 0, "filling a file");
	return fd;
}

static void await_end_of_input(void) {
	while (getchar() != EOF) {}
}

// family starts children that each write their own part of memory, and returns once all have.
static void family(char *memory, size_t part) {
	int done[2];
	char byte = 0;
	check(pipe(done) == 0, "pipe");
	for (int i = 0; i < CHILDREN; i++) {
		if (fork() == 0) {
			touch(memory + i * part, part);
			check(write(done[1], &byte, 1) == 1, "write");
			await_end_of_input();
			exit(0);
		}
		check(read(done[0], &byte, 1) == 1, "read");
	}
}

// tables reads one byte under each page table, which maps the zero page and so costs the table alone.
static void tables(size_t bytes) {
	size_t span = bytes / PAGE * SPAN_OF_A_TABLE;
	char *memory = mmap(NULL, span, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	check(memory != MAP_FAILED && madvise(memory, span, MADV_NOHUGEPAGE) == 0, "mapping");
	for (size_t i = 0; i < span; i += SPAN_OF_A_TABLE) (void)((volatile char *)memory)[i];
}

// half_huge_pages gives back half of each transparent huge page, which stays charged until the kernel is short of memory.
static void half_huge_pages(size_t bytes) {
	const size_t huge = SPAN_OF_A_TABLE;
	char *memory = aligned_alloc(huge, bytes);
	check(memory != NULL && madvise(memory, bytes, MADV_HUGEPAGE) == 0, "asking for huge pages");
	for (size_t i = 0; i < bytes; i += huge) madvise(touch(memory + i, huge), huge / 2, MADV_DONTNEED);
}

// in_child does something in a process that has exited by the time that this returns.
#define in_child(work) do { if (fork() == 0) { work; _exit(0); } wait(NULL); } while (0)

static void files(int count, size_t each) {
	char path[64];
	mkdir("/dev/shm/files", 0700);
	for (int i = 0; i < count; i++) {
		sprintf(path, "/dev/shm/files/%d", i);
		int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
		close(each ? filled(fd, each) : fd);
	}
}

static void open_pipe(int ends[2]) {
	check(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 1 << 20) > 0, "pipe");
}

static void open_unix(int ends[2]) { check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair"); }

static void open_tcp(int ends[2]) {
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t length = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	ends[1] = socket(AF_INET, SOCK_STREAM, 0);
	check(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0 &&
		getsockname(listener, (void *)&address, &length) == 0 && connect(ends[1], (void *)&address, length) == 0, "connecting");
	ends[0] = accept(listener, NULL, NULL);
	close(listener);
}

// buffers fills one channel after another with data that nobody reads.
static void buffers(size_t bytes, void (*open_channel)(int[2])) {
	static char block[1 << 16];
	for (size_t queued = 0; queued < bytes;) {
		int ends[2];
		open_channel(ends);
		fcntl(ends[1], F_SETFL, O_NONBLOCK);
		for (ssize_t n; queued < bytes && (n = write(ends[1], block, sizeof block)) > 0;) queued += n;
	}
}

// churn keeps allocating and freeing memory of each kind that a process holds.
static void churn(size_t bytes) {
	for (;;) {
		munmap(map(-1, bytes, MAP_PRIVATE), bytes);
		munmap(map(-1, bytes, MAP_SHARED), bytes);
		close(filled(memfd_create("churn", 0), bytes));
	}
}

#define KIND(name) (strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
	check(argc == 3, "usage: hold KIND MIB");
	size_t bytes = (size_t)atoi(argv[2]) << 20, little = bytes / 16;
	if (KIND("heap")) {
		map(-1, bytes, MAP_PRIVATE);
	} else if (KIND("fork")) { // five eighths to begin with, and each child copies one
		family(map(-1, bytes / 8 * 5, MAP_PRIVATE), bytes / 8);
	} else if (KIND("mapped-memfd")) {
		family(map(filled(memfd_create("mapped", 0), bytes), bytes, MAP_SHARED), little);
	} else if (KIND("open-memfd")) {
		filled(memfd_create("open", 0), bytes);
	} else if (KIND("dev-shm")) {
		int fd = filled(open("/dev/shm/held", O_RDWR | O_CREAT, 0600), bytes);
		family(map(fd, bytes / 4, MAP_SHARED), little);
		close(fd);
	} else if (KIND("sysv")) {
		int id = shmget(IPC_PRIVATE, bytes, 0600);
		char *memory = touch(shmat(id, NULL, 0), bytes);
		shmctl(id, IPC_RMID, NULL);
		madvise(memory, bytes, MADV_DONTNEED); // the pages stay, in nobody's RSS
		family(memory, little);
	} else if (KIND("anonymous")) {
		family(map(-1, bytes, MAP_SHARED), little);
	} else if (KIND("unmapped-anonymous")) {
		madvise(map(-1, bytes, MAP_SHARED), bytes / 2, MADV_DONTNEED);
	} else if (KIND("page-tables")) {
		tables(bytes);
	} else if (KIND("hugetlb")) { // half shared and half private
		family(map(-1, bytes / 2, MAP_SHARED | MAP_HUGETLB), little);
		map(-1, bytes / 2, MAP_PRIVATE | MAP_HUGETLB);
	} else if (KIND("closed-files")) {
		in_child(files(8, bytes / 8));
	} else if (KIND("empty-files")) { // the kernel's record of each takes most of a KiB
		in_child(files(bytes >> 10, 0));
	} else if (KIND("detached-sysv")) {
		in_child(touch(shmat(shmget(SYSV_KEY, bytes, IPC_CREAT | 0600), NULL, 0), bytes));
	} else if (KIND("exited-writer")) { // the writers take turns, so that at the peak most of the memory is in nobody's RSS
		char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		for (int i = 0; i < 8; i++) in_child(touch(memory + bytes / 8 * i, bytes / 8));
	} else if (KIND("pipes")) {
		buffers(bytes, open_pipe);
	} else if (KIND("unix-sockets")) {
		buffers(bytes, open_unix);
	} else if (KIND("tcp-sockets")) {
		buffers(bytes, open_tcp);
	} else if (KIND("lazy-free")) { // an eighth is live at a time
		char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		for (int i = 0; i < 7; i++) madvise(touch(memory + bytes / 8 * i, bytes / 8), bytes / 8, MADV_FREE);
		touch(memory + bytes / 8 * 7, bytes / 8);
	} else if (KIND("half-huge-pages")) {
		half_huge_pages(bytes);
	} else if (KIND("mapped-thrice")) {
		int fd = filled(memfd_create("heap", 0), bytes);
		for (int i = 0; i < 3; i++) map(fd, bytes, MAP_SHARED);
	} else if (KIND("busy-fork")) { // each child adds a quarter of its own, and computes until its input ends
		map(-1, bytes, MAP_PRIVATE);
		for (int i = 0; i < CHILDREN; i++) {
			if (fork() > 0) continue;
			map(-1, bytes / 4, MAP_PRIVATE);
			while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0) {}
			return 0;
		}
	} else if (KIND("churn")) {
		puts("ready");
		fflush(stdout);
		churn(bytes);
	} else if (KIND("spike")) { // in nobody's RSS, and over at once
		return close(filled(memfd_create("spike", 0), bytes));
	} else {
		check(0, "unknown kind");
	}
	puts("ready");
	fflush(stdout);
	await_end_of_input();
	while (wait(NULL) > 0) {}
	if (KIND("dev-shm")) unlink("/dev/shm/held");
	return 0;
}
