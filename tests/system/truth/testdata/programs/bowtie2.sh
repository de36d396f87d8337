# Bowtie 2: an index that is read into memory, under a Perl wrapper
prepare() {
	generate genome 8000000 >genome.fa
	generate reads 500 <genome.fa >reads.fq
	bowtie2-build -q --offrate 0 genome.fa index
}

run() { bowtie2 -p 2 -x "$INPUT/index" -U "$INPUT/reads.fq" -S aligned.sam; }
