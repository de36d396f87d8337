//go:build system

package truth

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// Where the guest's ordinary user finds the host's files.
const (
	testdataDir = "/run/truth/testdata"
	inputsDir   = "/run/truth/inputs"
)

// program is a script in testdata/programs. testdata/drive gives its format.
type program struct {
	name, description string
	inputs            string // the name of its directory of inputs, which changes with whatever makes them
}

func chosenPrograms(t *testing.T, testdata string) []program {
	names := strings.Split(*programsFlag, ",")
	if *programsFlag == "all" {
		scripts, err := os.ReadDir(testdata + "/programs")
		harness.Check(t, err)
		names = nil
		for _, script := range scripts {
			names = append(names, strings.TrimSuffix(script.Name(), ".sh"))
		}
	}
	common := read(t, testdata+"/generate") + read(t, testdata+"/Churn.java")
	var programs []program
	for _, name := range names {
		script := read(t, testdata+"/programs/"+name+".sh")
		description, _, _ := strings.Cut(strings.TrimPrefix(script, "# "), "\n")
		inputs := fmt.Sprintf("%s-%.4x", name, sha256.Sum256([]byte(common+script)))
		programs = append(programs, program{name, description, inputs})
	}
	return programs
}

// command returns the command line that runs the program in the guest.
func (p program) command() []string {
	return []string{"env", "INPUT=" + filepath.Join(inputsDir, p.inputs), testdataDir + "/drive", p.name, "run"}
}

// prepareOnHost builds the background process and the inputs that are not yet cached, since the guest is too slow for that.
func prepareOnHost(t *testing.T) (testdata, inputs string) {
	testdata, err := filepath.Abs("testdata")
	harness.Check(t, err)
	cache, err := os.UserCacheDir()
	harness.Check(t, err)
	inputs = filepath.Join(cache, "onecopy/truth")
	harness.Check(t, os.MkdirAll(inputs, 0o755))
	harness.Succeed(t, []string{"gcc", "-O1", "-Wall", "-o", inputs + "/background", testdata + "/background.c"})
	for _, p := range chosenPrograms(t, testdata) {
		dir := filepath.Join(inputs, p.inputs)
		if _, err := os.Stat(dir); err == nil {
			continue
		}
		// The directory gets its name last, so that an interrupted run leaves nothing that looks complete.
		partial, err := os.MkdirTemp(inputs, "partial-")
		harness.Check(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(partial) })
		harness.Succeed(t, []string{"env", "-C", partial, testdata + "/drive", p.name, "prepare"})
		harness.Check(t, os.Rename(partial, dir))
	}
	harness.Succeed(t, []string{"chmod", "-R", "a+rX", inputs})
	return testdata, inputs
}

// mountForUser shows a directory at a second path, because the ordinary user may be unable to enter its parents.
func mountForUser(t *testing.T, dir, at string) {
	harness.Check(t, os.MkdirAll(at, 0o755))
	harness.Check(t, syscall.Mount(dir, at, "", syscall.MS_BIND, ""))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(text)
}
