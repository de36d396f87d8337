package repository

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// preamble starts the file of each fragment, with the packages that it may use.
const preamble = `package main

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"` + module + `accounting"
	"` + module + `comm"
	"` + module + `comm/commtest"
	"` + module + `rma"
	"` + module + `win"
)

var _ = []any{context.Background, errors.New, fmt.Sprint, testing.Short, accounting.Self, comm.Run, commtest.Job{}, rma.Shared, win.Lazy}
`

// freeNames declares the variables that the manual's code fragments use without declaring them.
const freeNames = `
var (
	ctx                  context.Context
	world, c             *comm.Comm
	rows                 int
	part, sum            []float64
	work                 func(rank, ranks int) float64
	search, compute, use func([]float64)
	solve                func(context.Context, *comm.Comm) error
)

func main() {}
`

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

// complete makes a file of a fragment, which is either declarations or the statements of a function that returns an error.
func complete(fragment string) string {
	if _, err := parser.ParseFile(token.NewFileSet(), "", preamble+fragment, 0); err == nil {
		return preamble + fragment
	}
	// The compiler refuses unused variables, and a fragment stops before their use.
	uses := ""
	if function, err := parser.ParseExpr("func() {\n" + fragment + "}"); err == nil {
		for _, statement := range function.(*ast.FuncLit).Body.List {
			if assignment, ok := statement.(*ast.AssignStmt); ok && assignment.Tok == token.DEFINE {
				for _, variable := range assignment.Lhs {
					if name := fmt.Sprint(variable); name != "_" {
						uses += "_ = " + name + "\n"
					}
				}
			}
		}
	}
	return preamble + "func _() error {\n" + fragment + uses + "return nil\n}\n"
}

// samples returns the manual's Go code by file name. A whole program has a directory of its own, such as README-0.
func samples(root string, pages []page) map[string]string {
	files := map[string]string{"fragments/free.go": preamble + freeNames}
	for _, p := range pages {
		for i, at := range goBlock.FindAllStringSubmatchIndex(p.text, -1) {
			name := fmt.Sprintf("%s-%d", strings.TrimSuffix(filepath.Base(p.name), ".md"), i)
			// This directive makes the compiler's errors name the page and its line.
			position := fmt.Sprintf("//line %s:%d\n", filepath.Join(root, p.name), 1+strings.Count(p.text[:at[2]], "\n"))
			if sample := p.text[at[2]:at[3]]; strings.Contains(sample, "package main\n") {
				files[name+"/main.go"] = position + sample
			} else {
				files["fragments/"+name+".go"] = complete(position + sample)
			}
		}
	}
	return files
}

// build compiles files as if they lay in the repository, and returns the directory of the programs.
func build(t *testing.T, root string, files map[string]string) string {
	t.Helper()
	scratch, programs := t.TempDir(), t.TempDir()
	write := func(name string, text []byte) string {
		path := filepath.Join(scratch, strings.ReplaceAll(name, "/", "-"))
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	replace := map[string]string{}
	for name, text := range files {
		replace[filepath.Join(root, "samples", name)] = write(name, []byte(text))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		t.Fatal(err)
	}
	harness.Succeed(t, []string{
		"go", "build", "-C", root, "-buildvcs=false", "-overlay", write("overlay.json", overlay), "-o", programs, "./samples/...",
	}, "CGO_ENABLED=0")
	return programs
}

func TestSamplesCompileAndTheReadmeProgramPrintsWhatItSays(t *testing.T) {
	root := harness.Root(t)
	pages := manual(t, root)
	programs := build(t, root, samples(root, pages))
	got := harness.Succeed(t, harness.Launch(t, 4, []string{filepath.Join(programs, "README-1")})).Stdout
	if !strings.Contains(pages[0].text, "$ launch -n 4 ./squares\n"+got+"```") {
		t.Errorf("the README's program prints %q, which the README does not show", got)
	}
}

func TestMain(m *testing.M) { harness.Main(m, nil) }
