# R: `mclapply` forks two workers over one vector
run() {
	Rscript --default-packages=base - <<-'R'
		x <- rep(1L, 15e6)
		sums <- parallel::mclapply(1:2, function(i) sum(x[1:3e6] + i), mc.cores = 2)
		stopifnot(unlist(sums) == c(6e6, 9e6))
	R
}
