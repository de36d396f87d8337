/* Adds up the ranks, and finalizes once the file named by its argument exists.
 *
 * Over UCX's TCP, MPICH 4.0 can hang in MPI_Finalize under any launcher if one rank enters it while another still
 * communicates, or has yet to be connected to (https://github.com/pmodels/mpich/pull/6596).
 * So every pair talks first, and the file holds all back until they are done. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int rank, size, sum, local;
	MPI_Comm node;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &local);
	MPI_Comm_free(&node);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int step = 1; step < size; step++)
		MPI_Sendrecv_replace(&sum, 1, MPI_INT, (rank + step) % size, 0, (rank + size - step) % size, 0,
		                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	printf("sum %d, %d on this node\n", sum, local);
	fflush(stdout);
	while (access(argv[1], F_OK) != 0)
		usleep(1000);
	return MPI_Finalize();
}
