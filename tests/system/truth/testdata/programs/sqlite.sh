# SQLite: a database in memory, copied to a mapped file on disk
run() {
	sqlite3 -bail :memory: <<-'SQL'
		create table t as select value as id, zeroblob(3000) as data from generate_series(1, 25000);
		attach 'copy.db' as disk;
		pragma disk.mmap_size = 1000000000;
		create table disk.t as select * from t;
		select count(*) from disk.t where data = x'01';
	SQL
}
