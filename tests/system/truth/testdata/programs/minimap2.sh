# minimap2: it builds an index in threads, and aligns reads
prepare() {
	generate genome 6000000 >genome.fa
	generate reads 500 <genome.fa >reads.fq
}

run() { minimap2 -t 2 -w 5 -a "$INPUT/genome.fa" "$INPUT/reads.fq" >aligned.sam; }
