// examples/heat in C with MPI: the same strips, depth of halo and checksum. Usage: heat -size N -steps N
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 6
#define MIN(a, b) ((a) < (b) ? (a) : (b))

static int width, depth;

// A strip has depth rows of halo above and below, and a column of zeros on each side.
static double *row(double *strip, int i) { return strip + (size_t)(i + depth) * width; }

static void exchange(double *strip, int rows, int above, int below) {
  int count = depth * width;
  MPI_Request reqs[4];
  MPI_Status statuses[4];
  MPI_Irecv(row(strip, -depth), count, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &reqs[0]);
  MPI_Irecv(row(strip, rows), count, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &reqs[1]);
  MPI_Isend(row(strip, 0), count, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &reqs[2]);
  MPI_Isend(row(strip, rows - depth), count, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &reqs[3]);
  MPI_Waitall(4, reqs, statuses);
}

static void relax(double *restrict next, const double *up, const double *here, const double *down) {
#pragma GCC unroll 4
  for (int j = 1; j < width - 1; j++) next[j] = 0.25 * ((up[j] + down[j]) + (here[j - 1] + here[j + 1]));
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc != 5 || atoi(argv[2]) < ranks) MPI_Abort(MPI_COMM_WORLD, 2);
  int size = atoi(argv[2]), steps = atoi(argv[4]);
  int first = (int64_t)size * rank / ranks, rows = (int64_t)size * (rank + 1) / ranks - first;
  int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
  width = size + 2;
  depth = MIN(MAX_DEPTH, size / ranks);

  size_t cells = (size_t)(rows + 2 * depth) * width;
  double *memory;
  MPI_Alloc_mem(2 * cells * sizeof(double), MPI_INFO_NULL, &memory);
  memset(memory, 0, 2 * cells * sizeof(double));
  double *old = memory, *next = memory + cells;
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < size; j++) row(old, i)[j + 1] = (31 * (first + i) + 17 * j) % 100;

  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (int step = 0; step < steps; step++) {
    if (step % depth == 0) exchange(old, rows, above, below);
    int extra = depth - 1 - step % depth;
    for (int i = -MIN(extra, first); i < MIN(rows + extra, size - first); i++)
      relax(row(next, i), row(old, i - 1), row(old, i), row(old, i + 1));
    double *newest = next;
    next = old;
    old = newest;
  }
  MPI_Barrier(MPI_COMM_WORLD);
  double took = MPI_Wtime() - start;

  uint64_t sum = 0, total, bits;
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < size; j++) {
      memcpy(&bits, &row(old, i)[j + 1], sizeof bits);
      sum += bits * (2 * ((uint64_t)(first + i) * size + j) + 1);
    }
  MPI_Reduce(&sum, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%d x %d cells, %d steps: checksum %016" PRIx64 " in %.3f s\n", size, size, steps, total, took);
  MPI_Free_mem(memory);
  return MPI_Finalize();
}
