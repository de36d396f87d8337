// window MIB shares one MPI window among its ranks, each of which reads all of it, until rank 0's input ends.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int rank, unit;
	char *memory;
	MPI_Win window;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Aint bytes = (MPI_Aint)atoi(argv[1]) << 20;
	MPI_Win_allocate_shared(rank == 0 ? bytes : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
	MPI_Win_shared_query(window, 0, &bytes, &unit, &memory);
	for (MPI_Aint i = 0; i < bytes; i += 4096) (void)((volatile char *)memory)[i];
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		puts("ready");
		fflush(stdout);
		while (getchar() != EOF) {}
	}
	// A blocking barrier would spin on the CPUs that the measurement needs.
	MPI_Request request;
	MPI_Ibarrier(MPI_COMM_WORLD, &request);
	for (int done = 0; !done; usleep(50000)) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	MPI_Win_free(&window);
	return MPI_Finalize();
}
