# Redis: a forked snapshot, while the parent overwrites its keys
run() {
	redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes --rdb-key-save-delay 20 &
	await test -S socket
	redis-cli -e -s socket debug populate 20000 key 4000
	redis-cli -e -s socket bgsave
	redis-cli -e -s socket eval "for i = 0, 9999 do redis.call('setrange', 'key:' .. i, 0, 'new') end" 0
	redis-cli -e -s socket shutdown nosave
	wait $!
}
