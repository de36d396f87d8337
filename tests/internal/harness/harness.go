// Package harness runs tests on real processes. The test binary doubles as the programs under test:
// a package lists them in its TestMain, and starts them with Program.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

const (
	module      = "github.com/onecopy-hpc/onecopy"
	programFlag = "--harness-program"

	// BinDirVariable names a directory of commands that are already built, for machines too slow to build them.
	BinDirVariable = "ONECOPY_TEST_BIN"
)

// Programs maps names to main functions. An error is printed, and the exit status is then 1.
type Programs map[string]func(args []string) error

var (
	buildDir string
	builds   sync.Map // from a package's directory to a func() (string, error) that builds it once
)

// Main is the whole of a package's TestMain: it runs either the tests or one of the programs.
func Main(m *testing.M, programs Programs) {
	if len(os.Args) > 2 && os.Args[1] == programFlag {
		program, ok := programs[os.Args[2]]
		if !ok {
			exit(fmt.Errorf("no test program %q", os.Args[2]))
		}
		exit(program(os.Args[3:]))
	}
	// A test that runs in the background or under nohup starts with these signals ignored. Installing a handler keeps the
	// commands under test from inheriting that.
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	var err error
	buildDir, err = os.MkdirTemp("", "onecopy-test-")
	if err != nil {
		exit(err)
	}
	// Some tests run the commands as another user.
	if err := os.Chmod(buildDir, 0o755); err != nil {
		exit(err)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Program returns the command line that runs one of the programs given to Main.
func Program(name string, args ...string) []string {
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	return append([]string{self, programFlag, name}, args...)
}

// Binary returns the path of one of the module's commands, such as "cmd/launch", and builds it on first use.
func Binary(t testing.TB, dir string) string {
	t.Helper()
	if built := os.Getenv(BinDirVariable); built != "" {
		return filepath.Join(built, filepath.Base(dir))
	}
	entry, _ := builds.LoadOrStore(dir, sync.OnceValues(func() (string, error) {
		path := filepath.Join(buildDir, filepath.Base(dir))
		if out, err := exec.Command("go", "build", "-o", path, module+"/"+dir).CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", dir, err, out)
		}
		return path, nil
	}))
	build, _ := entry.(func() (string, error))
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Launch returns the command line that starts command under launch, as n ranks.
func Launch(t testing.TB, n int, command []string, flags ...string) []string {
	t.Helper()
	line := append([]string{Binary(t, "cmd/launch"), "-n", fmt.Sprint(n)}, flags...)
	return append(line, command...)
}
