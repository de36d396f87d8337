# tar: 12,000 small files unpacked into `/dev/shm`, and removed
prepare() { generate archive 12000 >files.tar; }

run() {
	mkdir /dev/shm/files
	tar -C /dev/shm/files -xmf "$INPUT/files.tar"
	rm -r /dev/shm/files
}
