# Python: workers fill a NumPy array in `shared_memory`, and exit before it is read
run() {
	python3 - <<-'PYTHON'
		import multiprocessing, numpy
		from multiprocessing.shared_memory import SharedMemory
		segment = SharedMemory(create=True, size=160 << 20)
		table = numpy.ndarray((4, 5 << 20), numpy.int64, segment.buf)
		def fill(row):
		    table[row] = 1
		with multiprocessing.get_context("fork").Pool(4) as pool:
		    pool.map(fill, range(4))
		assert table[0].sum() == 5 << 20
		segment.unlink()
	PYTHON
}
