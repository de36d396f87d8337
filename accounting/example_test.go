package accounting_test

import (
	"fmt"
	"log"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
)

// A program measures itself and its children. The memfd counts although nobody has mapped it,
// so that it is in no process's RSS or PSS.
func Example() {
	fd, err := unix.MemfdCreate("lookup-table", unix.MFD_CLOEXEC)
	if err != nil {
		log.Fatal(err)
	}
	if err := unix.Fallocate(fd, 0, 0, 32<<20); err != nil {
		log.Fatal(err)
	}

	var collector accounting.Collector
	sample, err := collector.Collect(accounting.Tree(os.Getpid()))
	if err != nil {
		log.Fatal(err)
	}
	job := accounting.Derive(sample).Jobs[0]
	for _, segment := range job.Segments {
		if segment.Kind == accounting.Memfd {
			fmt.Printf("%s holds %d MiB\n", segment.Name, segment.Resident>>20)
		}
	}
	fmt.Println("the job needs more than that:", *job.Need > 32<<20)
	_ = unix.Close(fd)
	// Output:
	// lookup-table holds 32 MiB
	// the job needs more than that: true
}

// A program asks how much its job needs, and how much it may have.
func ExampleSelf() {
	job, err := accounting.Self()
	if err != nil {
		log.Fatal(err)
	}
	if job.Cgroup != nil && job.Cgroup.Limit != nil {
		log.Printf("%s needs %d of its %d MiB", job.ID, *job.Need>>20, *job.Cgroup.Limit>>20)
	}
	isCaller := func(p accounting.Process) bool { return p.PID == os.Getpid() }
	fmt.Println(*job.Need > 0, slices.ContainsFunc(job.Processes, isCaller))
	// Output: true true
}
