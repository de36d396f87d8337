// comm.Grid and comm.Halo in C with MPI: a Cartesian communicator, and a subarray datatype for each face and each halo.
// The exchange takes the dimensions in the same order, and fills the same cells.
#include <mpi.h>
#include <stdbool.h>

enum { MAX_DIMS = 3 };

struct halo {
  MPI_Comm grid;
  int dimensions, dims[MAX_DIMS], coords[MAX_DIMS];
  struct side {
    int rank;
    MPI_Datatype face, halo;
  } sides[MAX_DIMS][2];
};

static void make_grid(struct halo *h, int dimensions, bool periodic) {
  int ranks, periods[MAX_DIMS] = {periodic, periodic, periodic};
  *h = (struct halo){.dimensions = dimensions};
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, dimensions, h->dims);
  MPI_Cart_create(MPI_COMM_WORLD, dimensions, h->dims, periods, false, &h->grid);
  MPI_Cart_get(h->grid, dimensions, h->dims, periods, h->coords);
}

static void make_halo(struct halo *h, const int *shape, int width) {
  int start[MAX_DIMS], size[MAX_DIMS];
  for (int d = 0; d < h->dimensions; d++) start[d] = width, size[d] = shape[d] - 2 * width;
  for (int d = h->dimensions - 1; d >= 0; d--) {
    struct side *low = &h->sides[d][0], *high = &h->sides[d][1];
    MPI_Cart_shift(h->grid, d, 1, &low->rank, &high->rank);
    MPI_Datatype *types[] = {&low->halo, &low->face, &high->face, &high->halo};
    int starts[] = {0, width, shape[d] - 2 * width, shape[d] - width};
    size[d] = width;
    for (int i = 0; i < 4; i++) {
      start[d] = starts[i];
      MPI_Type_create_subarray(h->dimensions, shape, size, start, MPI_ORDER_C, MPI_DOUBLE, types[i]);
      MPI_Type_commit(types[i]);
    }
    start[d] = low->rank == MPI_PROC_NULL ? width : 0;
    size[d] = shape[d] - start[d] - (high->rank == MPI_PROC_NULL ? width : 0);
  }
}

static void exchange_halo(struct halo *h, double *field) {
  for (int d = h->dimensions - 1; d >= 0; d--) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    struct side *sides = h->sides[d];
    int n = 0;
    for (int i = 0; i < 2; i++)
      if (sides[i].rank != MPI_PROC_NULL) MPI_Irecv(field, 1, sides[i].halo, sides[i].rank, 1 - i, h->grid, &requests[n++]);
    for (int i = 0; i < 2; i++)
      if (sides[i].rank != MPI_PROC_NULL) MPI_Isend(field, 1, sides[i].face, sides[i].rank, i, h->grid, &requests[n++]);
    if (n > 0) MPI_Waitall(n, requests, statuses);
  }
}

static void free_halo(struct halo *h) {
  for (int d = 0; d < h->dimensions; d++)
    for (int i = 0; i < 2; i++) MPI_Type_free(&h->sides[d][i].face), MPI_Type_free(&h->sides[d][i].halo);
  MPI_Comm_free(&h->grid);
  h->dimensions = 0;
}
