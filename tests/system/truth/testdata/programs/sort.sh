# GNU sort: a buffer, and closed temporary files in `/dev/shm`
prepare() { generate lines 80000 >lines; }

run() { sort -S 24M -T /dev/shm -o sorted "$INPUT/lines"; }
