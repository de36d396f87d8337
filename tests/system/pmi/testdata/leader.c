/* Says whether it leads a POSIX session. Its one MPI call makes it need the library. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
	int initialized;
	puts(getsid(0) == getpid() ? "leader" : "member");
	return MPI_Initialized(&initialized);
}
