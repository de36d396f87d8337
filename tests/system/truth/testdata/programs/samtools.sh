# samtools: it sorts alignments in memory
prepare() { generate alignments 25000 | samtools view -b -o unsorted.bam; }

run() { samtools sort -u -m 200M -o sorted.bam "$INPUT/unsorted.bam"; }
