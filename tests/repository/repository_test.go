// Package repository checks what the compiler cannot: the rules for the code's layout and style, and the manual's samples and links.
package repository

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const module = "github.com/onecopy-hpc/onecopy/"

// layers lists directories from the top down. A package belongs to the longest one that holds it,
// and imports only from that directory and from the rows below.
var layers = [][]string{
	{"tests"},
	{"cmd/launch", "cmd/shmtop", "examples"},
	{"rma"},
	{"win"},
	{"internal/collerr", "internal/winopt"},
	{"comm"},
	{"internal/bootstrap", "internal/coll"},
	{"internal/group"},
	{"transport", "accounting", "internal/diagnosis"},
	{"transport/status", "internal/bufpool", "internal/spares"},
	{"shm"},
	{"internal"},
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func layerOf(path string) (home string, row int) {
	for i, dirs := range layers {
		for _, dir := range dirs {
			if within(path, dir) && len(dir) > len(home) {
				home, row = dir, i
			}
		}
	}
	return home, row
}

func mayImport(from, to string) bool {
	fromHome, fromRow := layerOf(from)
	toHome, toRow := layerOf(to)
	return fromHome == toHome || toRow > fromRow
}

type goPackage struct {
	ImportPath    string
	Imports, Deps []string
	CgoFiles      []string
}

// packages returns the module's packages by directory.
func packages(t *testing.T) map[string]goPackage {
	t.Helper()
	list := []string{"go", "list", "-json=ImportPath,Imports,Deps,CgoFiles", module + "..."}
	decoder := json.NewDecoder(strings.NewReader(harness.Succeed(t, list, "CGO_ENABLED=1").Stdout))
	all := map[string]goPackage{}
	for decoder.More() {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		all[strings.TrimPrefix(p.ImportPath, module)] = p
	}
	if _, ok := all["shm"]; !ok {
		t.Fatalf("go list found %d packages, and not shm", len(all))
	}
	return all
}

func TestPackagesImportOnlyFromLowerLayers(t *testing.T) {
	for dir, p := range packages(t) {
		if home, _ := layerOf(dir); home == "" {
			t.Errorf("%s is in no layer", dir)
		}
		for _, path := range p.Imports {
			if to, ours := strings.CutPrefix(path, module); ours && !mayImport(dir, to) {
				t.Errorf("%s imports %s, which is not below it", dir, to)
			}
		}
	}
}

func TestLayerRule(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"win", "comm"}:                       true,
		{"comm", "win"}:                       false,
		{"accounting", "transport"}:           false,
		{"accounting", "transport/status"}:    true,
		{"transport/status", "transport"}:     false,
		{"internal/pmi", "shm"}:               false,
		{"transport", "transport/internal/x"}: true,
	} {
		if got := mayImport(pair[0], pair[1]); got != want {
			t.Errorf("%s may import %s: got %v", pair[0], pair[1], got)
		}
	}
}

func TestLibraryLinksOnlySysAndProcfs(t *testing.T) {
	allowed := []string{strings.TrimSuffix(module, "/"), "golang.org/x/sys", "github.com/prometheus/procfs"}
	for dir, p := range packages(t) {
		top, _, _ := strings.Cut(dir, "/")
		if !slices.Contains([]string{"shm", "transport", "comm", "win", "rma"}, top) {
			continue
		}
		for _, path := range p.Deps {
			host, _, _ := strings.Cut(path, "/")
			standard := !strings.Contains(host, ".")
			if !standard && !slices.ContainsFunc(allowed, func(a string) bool { return within(path, a) }) {
				t.Errorf("%s links %s", dir, path)
			}
		}
	}
}

func TestOnlyOneAdapterImportsContainerd(t *testing.T) {
	for dir, p := range packages(t) {
		imports := slices.ContainsFunc(p.Imports, func(path string) bool { return within(path, "github.com/containerd") })
		if imports != (dir == "internal/cgroup/control") {
			t.Errorf("%s imports containerd: %v", dir, imports)
		}
	}
}

func TestNoCgo(t *testing.T) {
	for dir, p := range packages(t) {
		if len(p.CgoFiles) > 0 {
			t.Errorf("%s uses cgo in %v", dir, p.CgoFiles)
		}
	}
}

// parseRepository parses every Go file of the repository, whatever its build tags.
func parseRepository(t *testing.T, positions *token.FileSet) (files []*ast.File) {
	t.Helper()
	harness.Check(t, filepath.WalkDir(harness.Root(t), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		files = append(files, file)
		return err
	}))
	return files
}

func TestUnsafeStaysInFilesNamedForIt(t *testing.T) {
	positions, users := token.NewFileSet(), 0
	for _, file := range parseRepository(t, positions) {
		if !slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return spec.Path.Value == `"unsafe"` }) {
			continue
		}
		users++
		if path := positions.File(file.Pos()).Name(); !strings.HasSuffix(path, "_unsafe.go") && !strings.HasSuffix(path, "_unsafe_test.go") {
			t.Errorf("%s imports unsafe", path)
		}
	}
	if users == 0 {
		t.Error("found no file that imports unsafe")
	}
}
