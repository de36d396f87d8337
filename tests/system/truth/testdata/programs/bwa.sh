# BWA: `bwa shm` leaves the index in shared memory, and `bwa mem` maps it
prepare() {
	generate genome 36000000 >genome.fa
	generate reads 1000 <genome.fa >reads.fq
	bwa index -a is genome.fa
	rm genome.fa
}

run() {
	bwa shm "$INPUT/genome.fa"
	bwa mem -t 2 "$INPUT/genome.fa" "$INPUT/reads.fq" >aligned.sam
	bwa shm -d
}
