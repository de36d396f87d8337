//go:build system

// Package install tests each way of getting onecopy, from outside the checkout.
package install

import (
	"debug/elf"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

const version = "0.1.0"

// shell runs a script in a directory, and returns its output.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	// This does not use the harness, because a build with an empty cache can take longer than harness.Timeout.
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "bash", "-eo", "pipefail", "-c", script)
	command.Dir, command.Stderr = dir, &stderr
	command.Env = append(command.Environ(), env...)
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, stdout, &stderr)
	}
	return string(stdout)
}

// runMainJob runs the table example under launch and shmtop, with only the given directories in PATH.
func runMainJob(t *testing.T, path ...string) {
	t.Helper()
	dir, data := t.TempDir(), []byte(strings.Repeat("one copy", 1<<17))
	harness.Check(t, os.WriteFile(dir+"/data", data, 0o600))
	got := shell(t, dir, `PATH=$ONLY; launch --version; shmtop --version; shmtop run -- launch -n 5 table data 2>&1`, "ONLY="+strings.Join(path, ":"))
	harness.WantText(t, got, "launch version v"+version, "shmtop version v"+version, "All 5 ranks", fmt.Sprintf("CRC-32 %08x", crc32.ChecksumIEEE(data)))
}

// publish commits the working tree to a repository of its own. It returns the environment in which Go finds the
// module there and its dependencies in this machine's cache, and can reach no network.
func publish(t *testing.T, root string) []string {
	t.Helper()
	dir := t.TempDir()
	config := fmt.Sprintf("[url \"file://%s/onecopy\"]\ninsteadOf = https://github.com/onecopy-hpc/onecopy\n[user]\nname = test\nemail = test@localhost\n", dir)
	harness.Check(t, os.WriteFile(dir+"/gitconfig", []byte(config), 0o600))
	harness.Check(t, os.Mkdir(dir+"/onecopy", 0o700))
	shell(t, root, `go mod download; go mod tidy -diff; git ls-files -z -co --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xC "$TO"`, "TO="+dir+"/onecopy")
	env := []string{
		"GIT_CONFIG_GLOBAL=" + dir + "/gitconfig", "GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=github.com/onecopy-hpc", "GOSUMDB=off",
		"GOPROXY=file://" + strings.TrimSpace(shell(t, root, "go env GOMODCACHE")) + "/cache/download", "GOMODCACHE=" + dir + "/modules",
		"CGO_ENABLED=0", "GOFLAGS=-modcacherw -trimpath", // as in the packages, so that nothing is compiled twice
	}
	shell(t, dir+"/onecopy", "git init -q; git add .; git commit -qm release; git tag v"+version, env...)
	return env
}

func TestGoInstallAndImport(t *testing.T) {
	root, bin, project := harness.Root(t), t.TempDir(), t.TempDir()
	page := root + "/docs/install.md"
	env := append(publish(t, root), "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"))
	shell(t, project, manual.Recipe(t, page, "go install"), env...)
	runMainJob(t, bin)

	text, err := os.ReadFile(page)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(project+"/main.go", regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(text)[1], 0o600))
	harness.WantText(t, shell(t, project, manual.Recipe(t, page, "go mod init"), env...), "rank 0 of 3", "rank 1 of 3", "rank 2 of 3")
}

// checkTree checks the files below dir, which are meant to be installed at prefix.
func checkTree(t *testing.T, dir, prefix string, machine elf.Machine) {
	t.Helper()
	for _, name := range []string{"bin/launch", "bin/shmtop", "lib/onecopy/table"} {
		binary, err := elf.Open(filepath.Join(dir, name))
		harness.Check(t, err)
		dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Machine != machine || dynamic {
			t.Errorf("%s is for %v, and dynamic: %v", name, binary.Machine, dynamic)
		}
		harness.Check(t, binary.Close())
	}
	harness.WantText(t, shell(t, dir, "zcat share/man/man1/{launch,shmtop-run}.1.gz"), "--hostfile FILE", "onecopy v"+version, "SHMTOP-RUN")
	harness.WantText(t, shell(t, dir, ". share/bash-completion/completions/launch; . share/bash-completion/completions/shmtop; complete -p"), "launch", "shmtop")
	harness.WantText(t, shell(t, dir, "grep ^ExecStart lib/systemd/system/*"),
		"="+prefix+"/bin/shmtop serve\n", "="+prefix+"/bin/shmtop serve --record", "="+prefix+"/bin/shmtop guard", "="+prefix+"/bin/shmtop publish")
	shell(t, dir, "ls lib/systemd/system/shmtop-publish.timer share/shmtop/{alerts.yml,dashboard.json}")
}

func TestPackages(t *testing.T) {
	dist := t.TempDir()
	shell(t, harness.Root(t), `make dist DIST="$TO" VERSION=`+version, "TO="+dist)
	for _, arch := range []struct {
		name, toRPM string
		machine     elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		t.Run(arch.name, func(t *testing.T) {
			dir := t.TempDir()
			env := []string{"DIST=" + dist, "ARCH=" + arch.name, "RPM=" + arch.toRPM}
			shell(t, dir, `mkdir tarball; tar -xf "$DIST"/*-$ARCH.tar.gz --strip-components=1 -C tarball
				for package in "$DIST"/*_$ARCH.deb; do dpkg-deb -x "$package" deb; done`, env...)
			for tree, prefix := range map[string]string{dir + "/tarball": "/usr/local", dir + "/deb/usr": "/usr"} {
				checkTree(t, tree, prefix, arch.machine)
				if arch.name == runtime.GOARCH {
					runMainJob(t, tree+"/bin", tree+"/lib/onecopy")
				}
			}
			inDeb := shell(t, dir, `find deb -type f -printf '/%P\n' | sed s/vendor-completions/site-functions/ | sort`)
			inRPM := shell(t, dir, `rpm --dbpath "$PWD/db" -qlvp "$DIST"/*.$RPM.rpm | awk '/^-/ { print $NF }' | sort`, env...)
			if inDeb != inRPM {
				t.Errorf("the .deb has\n%sand the .rpm\n%s", inDeb, inRPM)
			}
		})
	}
	t.Run("upgrade", func(t *testing.T) { testUpgrade(t, dist) })
}
