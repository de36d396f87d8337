# NetPIPE on MPICH: two ranks exchange large messages
run() { UCX_TLS=self,sm mpiexec.mpich -launcher fork -hosts localhost -n 2 NPmpich2 -l 33554432 -u 33554432 -p 0 -n 1; }
