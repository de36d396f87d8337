// background LOG keeps allocating and freeing private memory, huge pages and shared memory, 2 MiB at a time.
// It appends '+' to LOG before each allocation and '-' after each release, so LOG bounds what it holds from above.
// It prints "ready" while it holds nothing, and begins when its input ends.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CHUNK = 2 << 20 };

// A region grows from nothing to its capacity, shrinks to nothing, and starts again.
struct region {
	char *base;
	int capacity, held; // in chunks
	int growing;
	int release; // the advice that frees a chunk
};

static int log_fd;

static void check(int ok, const char *what) {
	if (!ok) err(1, "%s", what);
}

static struct region map(int capacity, int fd, int page_size_advice) {
	size_t bytes = (size_t)(capacity + 1) * CHUNK;
	if (fd >= 0) check(ftruncate(fd, bytes) == 0, "ftruncate");
	char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
	check(start != MAP_FAILED, "mmap");
	check(madvise(start, bytes, page_size_advice) == 0, "madvise");
	char *aligned = start + -(uintptr_t)start % CHUNK;
	return (struct region){aligned, capacity, 0, 1, fd >= 0 ? MADV_REMOVE : MADV_DONTNEED};
}

static void step(struct region *r) {
	if (r->growing) {
		check(write(log_fd, "+", 1) == 1, "write");
		check(madvise(r->base + (size_t)r->held * CHUNK, CHUNK, MADV_POPULATE_WRITE) == 0, "allocate");
		r->held++;
	} else {
		r->held--;
		check(madvise(r->base + (size_t)r->held * CHUNK, CHUNK, r->release) == 0, "release");
		check(write(log_fd, "-", 1) == 1, "write");
	}
	if (r->held == 0 || r->held == r->capacity) r->growing = !r->growing;
}

int main(int argc, char **argv) {
	if (argc != 2) errx(2, "usage: background LOG");
	log_fd = open(argv[1], O_WRONLY | O_APPEND);
	check(log_fd >= 0, argv[1]);
	int memfd = memfd_create("background", 0);
	check(memfd >= 0, "memfd_create");
	// The capacities differ, so that the three kinds rise and fall out of step.
	struct region regions[] = {map(17, -1, MADV_NOHUGEPAGE), map(23, -1, MADV_HUGEPAGE), map(29, memfd, MADV_NOHUGEPAGE)};
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF) {}
	for (int i = 0;; i = (i + 1) % 3) {
		step(&regions[i]);
		usleep(15000);
	}
}
