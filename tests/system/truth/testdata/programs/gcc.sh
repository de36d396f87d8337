# GCC: `make -j2` compiles two C++ files
run() {
	echo '#include <map>
		int count(std::map<int, int> &m) { return m[1]; }' | tee a.cc >b.cc
	make -j2 CXX=g++ a.o b.o
}
