package repository

import (
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"testing"
)

var errorVariable = regexp.MustCompile(`^(err.*|.*Err|_)$`)

// hidesSideEffect reports whether the init statement of an if or a switch changes anything but an error variable.
// A reader takes a header for a condition, and overlooks such a change. Declarations with := are allowed.
func hidesSideEffect(init ast.Stmt) bool {
	assignment, ok := init.(*ast.AssignStmt)
	if !ok {
		return init != nil // x++, a bare call or a channel send
	}
	if assignment.Tok != token.ASSIGN {
		return assignment.Tok != token.DEFINE // x op= y
	}
	for _, target := range assignment.Lhs {
		if name, ok := target.(*ast.Ident); !ok || !errorVariable.MatchString(name.Name) {
			return true
		}
	}
	return false
}

// headersWithSideEffects returns the positions of the if and switch statements under root that hide a side effect.
func headersWithSideEffects(root ast.Node) (found []token.Pos) {
	for node := range ast.Preorder(root) {
		var init ast.Stmt
		switch statement := node.(type) {
		case *ast.IfStmt:
			init = statement.Init
		case *ast.SwitchStmt:
			init = statement.Init
		}
		if hidesSideEffect(init) {
			found = append(found, node.Pos())
		}
	}
	return found
}

func TestNoHeaderHidesASideEffect(t *testing.T) {
	positions := token.NewFileSet()
	for _, file := range parseRepository(t, positions) {
		for _, at := range headersWithSideEffects(file) {
			t.Errorf("%s: move the side effect out of the header, into a statement of its own", positions.Position(at))
		}
	}
}

func TestSideEffectRule(t *testing.T) {
	for header, want := range map[string]int{
		"if ok":                    0,
		"if v, ok := m[k]; ok":     0,
		"if err = f(); ok":         0,
		"if _, sendErr = f(); ok":  0,
		"if x++; ok":               1,
		"if x += 2; ok":            1,
		"if f(); ok":               1,
		"if x = f(); ok":           1,
		"if x, err = f(); ok":      1,
		"if s.err = f(); ok":       1,
		"if ok {} else if x--; ok": 1,
		"switch x++; x":            1,
	} {
		function, err := parser.ParseExpr("func() { " + header + " {} }")
		if err != nil {
			t.Fatal(err)
		}
		if got := len(headersWithSideEffects(function)); got != want {
			t.Errorf("%s: found %d side effects; want %d", header, got, want)
		}
	}
}
