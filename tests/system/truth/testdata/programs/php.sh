# PHP: a System V segment that stays after its writer has exited
run() {
	php -n -d extension=shmop -r '
		$segment = shmop_open(4242, "c", 0600, 100 << 20);
		for ($i = 0; $i < 100; $i++) shmop_write($segment, str_repeat("x", 1 << 20), $i << 20);'
	php -n -d extension=shmop -r '
		$segment = shmop_open(4242, "w", 0, 0);
		$text = shmop_read($segment, 0, 30 << 20);
		shmop_delete($segment);
		exit(substr_count($text, "x") == 30 << 20 ? 0 : 1);'
}
