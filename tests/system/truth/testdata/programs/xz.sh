# xz: the match finder's tables, in two processes of a pipeline
prepare() { generate lines 300 >lines; }

run() { xz -9 <"$INPUT/lines" | xz -9 >lines.xz.xz; }
