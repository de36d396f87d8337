# memcached: slabs that a client fills over TCP
run() {
	memcached -l 127.0.0.1 -p 11211 -m 128 -t 2 &
	await bash -c ': </dev/tcp/127.0.0.1/11211'
	python3 - <<-'PYTHON'
		import socket
		server = socket.create_connection(("127.0.0.1", 11211))
		for key in range(1200):
		    server.sendall(b"set %d 0 0 100000 noreply\r\n%s\r\n" % (key, bytes(100000)))
		server.sendall(b"touch 1199 0\r\n")
		assert server.recv(100) == b"TOUCHED\r\n"
	PYTHON
	kill $!
	wait $!
}
