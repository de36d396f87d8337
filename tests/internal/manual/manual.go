// Package manual takes commands out of the docs and the systemd units, so that tests run them as they stand.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(text)
}

var codeBlock = regexp.MustCompile("(?s)```(?:sh|yaml)\n(.*?)```")

// Recipe returns the first block of shell commands or YAML on the page that contains text.
func Recipe(t *testing.T, page, text string) string {
	t.Helper()
	for _, block := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("%s has no recipe with %q", page, text)
	return ""
}

// Service installs shmtop and its units as the administrators' page says, and returns a unit's ExecStart line under
// its account and capabilities. It is for a guest without systemd, which would apply the rest.
func Service(t *testing.T, repository, unit string) []string {
	t.Helper()
	harness.Succeed(t, []string{
		"env", "-C", t.TempDir(), "sh", "-ec", `ln -s "$0" bin; ln -s "$1/packaging" .; ` + Recipe(t, repository+"/docs/administrators.md", "install -m "),
		filepath.Dir(harness.Binary(t, "cmd/shmtop")), repository,
	})
	settings := map[string]string{}
	for line := range strings.Lines(read(t, "/etc/systemd/system/"+unit)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	only := func(name string) string {
		return "-all" + strings.ReplaceAll(strings.ToLower(strings.TrimRight(" "+settings[name], " ")), " cap_", ",+")
	}
	start := strings.Fields(settings["ExecStart"])
	id := "0"
	if settings["DynamicUser"] == "yes" {
		id = "61184" // the first that systemd hands out
	}
	return append([]string{
		"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "--no-new-privs", "--bounding-set", only("CapabilityBoundingSet"),
		"--inh-caps", only("AmbientCapabilities"), "--ambient-caps", only("AmbientCapabilities"),
	}, start...)
}
