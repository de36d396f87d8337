// examples/heat in C with MPI: the same strips and checksum. Unlike the example, it reads the edge of a neighbour on its node
// in place, from a shared window, at every step, and relaxes the inner rows while it waits. Usage: heat -size N -steps N
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int width;

// A rank's rows, twice: a step reads one generation and writes the other.
struct strip {
  double *cells;
  int rows;
};

static double *row(struct strip s, int step, int i) { return s.cells + ((size_t)(step % 2) * s.rows + i) * width; }

// The rank above or below. It has a strip if it is on this node, and a halo if not.
struct neighbour {
  int rank, edge;
  struct strip strip;
  double *halo;
};

static const double *edge(struct neighbour *n, int step) { return n->halo ? n->halo : row(n->strip, step, n->edge); }

static void meet(struct neighbour *n, int ranks, MPI_Comm node, MPI_Win win) {
  int local = MPI_UNDEFINED, unit;
  if (n->rank < 0 || n->rank == ranks) {
    n->rank = MPI_PROC_NULL;
  } else {
    MPI_Group all, here;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Comm_group(node, &here);
    MPI_Group_translate_ranks(all, 1, &n->rank, here, &local);
  }
  if (local == MPI_UNDEFINED) {
    n->halo = calloc(width, sizeof(double));
    return;
  }
  MPI_Aint bytes;
  MPI_Win_shared_query(win, local, &bytes, &unit, &n->strip.cells);
}

static void relax(double *restrict next, const double *up, const double *here, const double *down) {
#pragma GCC unroll 4
  for (int j = 1; j < width - 1; j++) next[j] = 0.25 * ((up[j] + down[j]) + (here[j - 1] + here[j + 1]));
}

static void advance(struct strip mine, struct neighbour *above, struct neighbour *below, int step, MPI_Win win) {
  int last = mine.rows - 1, up = above->halo ? width : 0, down = below->halo ? width : 0;
  MPI_Request reqs[4];
  MPI_Status statuses[4];
  MPI_Win_sync(win);
  MPI_Irecv(above->halo, up, MPI_DOUBLE, above->rank, 0, MPI_COMM_WORLD, &reqs[0]);
  MPI_Irecv(below->halo, down, MPI_DOUBLE, below->rank, 0, MPI_COMM_WORLD, &reqs[1]);
  MPI_Isend(row(mine, step, 0), up, MPI_DOUBLE, above->rank, 0, MPI_COMM_WORLD, &reqs[2]);
  MPI_Isend(row(mine, step, last), down, MPI_DOUBLE, below->rank, 0, MPI_COMM_WORLD, &reqs[3]);
  for (int i = 1; i < last; i++) relax(row(mine, step + 1, i), row(mine, step, i - 1), row(mine, step, i), row(mine, step, i + 1));
  MPI_Waitall(4, reqs, statuses);
  MPI_Win_sync(win);
  relax(row(mine, step + 1, 0), edge(above, step), row(mine, step, 0), last > 0 ? row(mine, step, 1) : edge(below, step));
  if (last > 0) relax(row(mine, step + 1, last), row(mine, step, last - 1), row(mine, step, last), edge(below, step));
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc != 5 || atoi(argv[2]) < ranks) MPI_Abort(MPI_COMM_WORLD, 2);
  int size = atoi(argv[2]), steps = atoi(argv[4]);
  width = size + 2;
#define FIRST(r) ((int)((int64_t)size * (r) / ranks))

  MPI_Comm node;
  MPI_Win win;
  MPI_Info info;
  struct strip mine = {.rows = FIRST(rank + 1) - FIRST(rank)};
  size_t bytes = 2 * (size_t)mine.rows * width * sizeof(double);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Info_create(&info);
  MPI_Info_set(info, "alloc_shared_noncontig", "true");
  MPI_Win_allocate_shared(bytes, sizeof(double), info, node, &mine.cells, &win);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
  memset(mine.cells, 0, bytes);
  for (int i = 0; i < mine.rows; i++)
    for (int j = 0; j < size; j++) row(mine, 0, i)[j + 1] = (31 * (FIRST(rank) + i) + 17 * j) % 100;

  struct neighbour above = {.rank = rank - 1, .strip.rows = FIRST(rank) - FIRST(rank - 1)};
  struct neighbour below = {.rank = rank + 1, .strip.rows = FIRST(rank + 2) - FIRST(rank + 1)};
  above.edge = above.strip.rows - 1;
  meet(&above, ranks, node, win);
  meet(&below, ranks, node, win);

  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (int step = 0; step < steps; step++) advance(mine, &above, &below, step, win);
  MPI_Barrier(MPI_COMM_WORLD);
  double took = MPI_Wtime() - start;

  uint64_t sum = 0, total, bits;
  for (int i = 0; i < mine.rows; i++)
    for (int j = 0; j < size; j++) {
      memcpy(&bits, &row(mine, steps, i)[j + 1], sizeof bits);
      sum += bits * (2 * ((uint64_t)(FIRST(rank) + i) * size + j) + 1);
    }
  MPI_Reduce(&sum, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%d x %d cells, %d steps: checksum %016" PRIx64 " in %.3f s\n", size, size, steps, total, took);
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  return MPI_Finalize();
}
