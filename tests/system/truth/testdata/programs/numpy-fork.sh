# Python: four forked workers read their parent's NumPy array
run() {
	python3 - <<-'PYTHON'
		import multiprocessing, numpy
		table = numpy.ones(15_000_000, dtype=numpy.int64)
		def work(offset):
		    return (table[offset::8] + 1).sum()
		with multiprocessing.get_context("fork").Pool(4) as pool:
		    assert sum(pool.map(work, range(8))) == 2 * len(table)
	PYTHON
}
