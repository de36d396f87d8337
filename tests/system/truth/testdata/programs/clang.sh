# Clang: the syntax tree of a long table, beside large mapped libraries
prepare() { echo "int table[] = {$(seq -s , 600000)};" >table.c; }

run() { clang -fsyntax-only "$INPUT/table.c"; }
