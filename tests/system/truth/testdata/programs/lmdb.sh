# LMDB: a database in `/dev/shm`, written by one process and mapped by the next
run() {
	python3 - <<-'PYTHON'
		import lmdb
		database = lmdb.open("/dev/shm/lmdb", map_size=1 << 30)
		for batch in range(4):
		    with database.begin(write=True) as transaction:
		        for key in range(500):
		            transaction.put(b"%d.%d" % (batch, key), bytes(50000))
	PYTHON
	python3 - <<-'PYTHON'
		import lmdb
		with lmdb.open("/dev/shm/lmdb", readonly=True).begin() as transaction:
		    assert sum(len(value) for _, value in transaction.cursor()) == 2000 * 50000
	PYTHON
}
