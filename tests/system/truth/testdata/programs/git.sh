# Git: it repacks large files, with a window of candidates for deltas
prepare() {
	git init -q --bare repository
	generate lines 8000 >lines
	for version in 1 2 3 4 5 6; do
		echo $version >>lines
		git -C repository -c core.compression=0 hash-object -w --stdin <lines
	done >objects
}

run() { git --git-dir "$INPUT/repository" pack-objects --threads 1 --compression 0 --stdout <"$INPUT/objects" >all.pack; }
