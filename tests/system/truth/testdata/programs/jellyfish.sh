# Jellyfish: threads count k-mers in one large hash table
prepare() { generate genome 300000 >genome.fa; }

run() { jellyfish count -m 31 -s 16M -t 2 "$INPUT/genome.fa"; }
