/* An ordinary MPI program: adds up the ranks, or with an argument has rank 1 abort with that code. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
	int rank, sum, local;
	MPI_Comm node;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (argc > 1 && rank == 1)
		MPI_Abort(MPI_COMM_WORLD, atoi(argv[1]));
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &local);
	printf("sum %d, %d on this node\n", sum, local);
	MPI_Comm_free(&node);
	return MPI_Finalize();
}
