# zstd: a long window, compressing and then decompressing
prepare() { generate lines 80000 >lines; }

run() {
	zstd -q --fast=20 --long=27 -T2 "$INPUT/lines" -o lines.zst
	zstd -q -t lines.zst
}
