# PostgreSQL: shared buffers, and a parallel hash join in dynamic shared memory
bin=/usr/lib/postgresql/15/bin

prepare() {
	# initdb refuses to run as root.
	local owner=() cluster
	((EUID)) || owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
	cluster=$("${owner[@]}" mktemp -d)
	(cd / && "${owner[@]}" $bin/initdb --no-sync --wal-segsize 1 -U user "$cluster")
	rm -r "$cluster"/base/{1,4} # the templates are two thirds of the files
	tar -C "$cluster" -cf cluster.tar .
	rm -r "$cluster"
}

run() {
	tar -xf "$INPUT/cluster.tar"
	$bin/pg_ctl -D . -w start -o "-h '' -k $PWD -F -c shared_buffers=128MB -c work_mem=64MB -c jit=off -c autovacuum=off"
	$bin/psql -h "$PWD" -v ON_ERROR_STOP=1 user=user\ dbname=postgres <<-'SQL'
		create unlogged table t as select i, repeat('x', 1500) || i as text from generate_series(1, 30000) i;
		set parallel_setup_cost = 0;
		set enable_mergejoin = off;
		select max(length(a.text) + length(b.text)) from t a join t b using (i);
	SQL
	$bin/pg_ctl -D . -w stop -m immediate
}
