// examples/cg in C with MPI: the same blocks, loops and output. Usage: cg -size N
#include "halo.h"
#include <stdio.h>
#include <stdlib.h>

static struct halo halo;
static int first[3], count[3];
static size_t plane, row;
static double *x, *r, *p, *ap;

#define FOR_EACH_ROW(at) \
  for (size_t i = 1; i <= count[0]; i++) \
    for (size_t j = 1, at = i * plane + row + 1; j <= count[1]; j++, at += row)

static double sum(double part) {
  MPI_Allreduce(MPI_IN_PLACE, &part, 1, MPI_DOUBLE, MPI_SUM, halo.grid);
  return part;
}

static double apply_stencil(double *restrict ap, const double *restrict p) {
  double pap = 0;
  FOR_EACH_ROW(at)
    for (size_t k = at; k < at + count[2]; k++) {
      ap[k] = 6 * p[k] - (p[k - 1] + p[k + 1]) - (p[k - row] + p[k + row]) - (p[k - plane] + p[k + plane]);
      pap += p[k] * ap[k];
    }
  return pap;
}

static double update_residual(double *restrict r, const double *restrict ap, double alpha) {
  double rr = 0;
  FOR_EACH_ROW(at)
    for (size_t k = at; k < at + count[2]; k++) {
      r[k] -= alpha * ap[k];
      rr += r[k] * r[k];
    }
  return rr;
}

static void advance(double *restrict x, double *restrict p, const double *restrict r, double alpha, double beta) {
  FOR_EACH_ROW(at)
    for (size_t k = at; k < at + count[2]; k++) {
      x[k] += alpha * p[k];
      p[k] = r[k] + beta * p[k];
    }
}

static int solve(void) {
  int iterations = 0;
  for (double rr = sum(update_residual(r, ap, 0)), goal = 1e-8 * 1e-8 * rr; rr > goal; iterations++) {
    exchange_halo(&halo, p);
    double alpha = rr / sum(apply_stencil(ap, p)), next = sum(update_residual(r, ap, alpha));
    advance(x, p, r, alpha, next / rr);
    rr = next;
  }
  return iterations;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
  int size = atoi(argv[2]), shape[3], rank;
  make_grid(&halo, 3, false);
  for (int d = 0; d < 3; d++) {
    first[d] = size * halo.coords[d] / halo.dims[d];
    count[d] = size * (halo.coords[d] + 1) / halo.dims[d] - first[d];
    shape[d] = count[d] + 2;
  }
  make_halo(&halo, shape, 1);
  row = shape[2], plane = shape[1] * row;
  size_t cells = shape[0] * plane;
  x = calloc(4 * cells, sizeof *x), r = x + cells, p = r + cells, ap = p + cells;
  double spacing = 1.0 / (size + 1);
  FOR_EACH_ROW(at)
    for (size_t k = 0; k < count[2]; k++) {
      double source = ((first[0] + i) + 2 * (first[1] + j) + 3 * (first[2] + k + 1)) * spacing;
      p[at + k] = r[at + k] = spacing * spacing * source;
      x[at + k] = ap[at + k] = 0; // the page faults come before the timing, as they do in comm.Alloc
    }

  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  int iterations = solve();
  double took = MPI_Wtime() - start, part = 0;
  for (size_t k = 0; k < cells; k++) part += x[k];
  double mean = sum(part / size / size / size);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) printf("%d x %d x %d cells, %d iterations: mean %.6f in %.3f s\n", size, size, size, iterations, mean, took);
  free_halo(&halo);
  return MPI_Finalize();
}
