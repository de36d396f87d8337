//go:build system

// Package rules tests the tests of the matching machine, by building it in ways that only the go command can.
package rules

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const machineDir = "../../../transport/internal/match"

// mutant breaks one clause of a rule of docs/flow-control.md, by replacing text that occurs once in a file.
type mutant struct{ name, file, right, wrong string }

var mutants = []mutant{
	{"1 release from the tail", "send.go", "op := p.held.head.owner", "op := p.held.tail(byOrder).owner"},
	{"1 wait for credit to send whole", "send.go", "p.unhold(op)\n\t\tif blocks :=",
		"if m.mayTravelWhole(op) && cost(len(op.buf)) > p.limit-p.spent { return }\np.unhold(op)\nif blocks :="},
	{"2 say Stalled only once", "send.go", "p.saidStalled = it, it != nil", "p.saidStalled = it, true"},
	{"2 list nothing", "send.go", "p.firstUnlisted = &op.item", ""},
	{"3 flag every offer as first", "send.go", "p.held.firstMatchedBy(op.widen(byFrom)) == op", "true"},
	{"3 offer the latest match", "send.go", "f := m.announcement(op, Offer)",
		"if last := p.held.tail(byOrder); pattern.matches(last.key) { op = last.owner }\nf := m.announcement(op, Offer)"},
	{"4 release during an offer", "send.go", "p.spent < p.limit && p.openOffer == 0", "p.spent < p.limit"},
	{"4 cancel during an offer", "cancel.go", "op.state == held && op.id != 0 && op.id == op.peer.openOffer", "false"},
	{"5 keep returned credit", "send.go", "p.spent = p.limit", ""},
	{"6 free credit at Reclaim", "credit.go", "p.window, p.reclaiming = l.base, true",
		"p.window, p.reclaiming = l.base, true\nl.available, p.loan = l.available+p.loan, 0"},
	{"7 advance on Offer", "ask.go", "p.asked, p.offered = 0, true", "p.answered, p.asked, p.offered = p.asked, 0, true"},
	{"7 clear the stall on any None", "ask.go", "flags&flagEmpty != 0", "true"},
	{"8 drop a listed key at once", "ask.go", "kept = append(kept, k)", ""},
	{"8 leave passed probes behind", "ask.go", "c.repostMatching(message, p.answered)", ""},
	{"8 always ask about new entries", "ask.go", "!listingDue || !p.offered", "true"},
	{"8 finish the listing first", "ask.go", "!listingDue || !p.offered", "!listingDue"},
	{"8 rewind at every question", "ask.go", "if m.rewindIsCheaper(p) {", "if p.unlisted {"},
	{"9 accept any offer for AnyTag", "ask.go", "op != nil && (op.tag != AnyTag || first)", "op != nil"},
	{"9 serve the latest receive", "ask.go", "c.repostMatching(key{p.id, f.Tag}, math.MaxUint64)",
		"if last := c.receives.tail(byOrder); last.matches(key{p.id, f.Tag}) { op = last.owner }\nc.repostMatching(key{p.id, f.Tag}, math.MaxUint64)"},
	{"10 show any offer to AnyTag", "probe.go", "s&byTag == 0 && !first", "false"},
	{"10 remember what a receive takes", "receive.go", "c.forgetMatchedBy(op.key)", ""},
	{"10 remember a withdrawn message", "receive.go", "c.forgetWithdrawn(key{p.id, f.Tag}, f.ID)", ""},
	{"10 leave the probe in front", "ask.go", "c.repostMatching(key{p.id, f.Tag}, math.MaxUint64)", "_ = math.MaxInt"},
}

func goTest(args ...string) (string, error) {
	cmd := exec.Command("go", append([]string{"test", "-vet=off", "-ldflags=-s -w"}, args...)...)
	cmd.Dir = machineDir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// overlay returns a file for go's -overlay flag that applies the mutant.
func (m mutant) overlay(t *testing.T) string {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	original, err := filepath.Abs(filepath.Join(machineDir, m.file))
	must(err)
	source, err := os.ReadFile(original)
	must(err)
	if n := strings.Count(string(source), m.right); n != 1 {
		t.Fatalf("%q occurs %d times in %s, not once: bring this mutant up to date", m.right, n, m.file)
	}
	dir := t.TempDir()
	mutated, overlay := filepath.Join(dir, m.file), filepath.Join(dir, "overlay.json")
	must(os.WriteFile(mutated, []byte(strings.Replace(string(source), m.right, m.wrong, 1)), 0o600))
	text, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutated}})
	must(err)
	must(os.WriteFile(overlay, text, 0o600))
	return overlay
}

// Only a broken property counts: a mutant that does not compile, or that crashes the test, shows nothing.
var violation = regexp.MustCompile(`(?s)--- FAIL: (\w+).*?violation: ([^\n]*)`)

func TestBreakingARuleFailsTheTests(t *testing.T) {
	const tests = "-run=Random|Exhaustive|IsServed"
	if out, err := goTest(tests); err != nil {
		t.Fatalf("the tests fail with every rule in place: %v\n%s", err, out)
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			out, err := goTest(tests, "-failfast", "-timeout=2m", "-overlay", m.overlay(t))
			found := violation.FindStringSubmatch(out)
			if err == nil || found == nil {
				t.Fatalf("no test saw a violation:\n%s", out)
			}
			t.Logf("%s: %s", found[1], found[2])
		})
	}
}
