//go:build system

// Package rules runs the checks of transport/internal/match that need a special build of it: mutation tests,
// which show that its tests notice a broken rule, and statement counts, which show that its cost is linear.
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
	{"1 wait for credit to send eagerly", "send.go", "p.removeHeld(op)\n\t\tif blocks :=",
		"if op.isEagerSized() && cost(len(op.buf)) > p.limit-p.spent { return }\np.removeHeld(op)\nif blocks :="},
	{"2 say Stalled only once", "send.go", "p.sentStalled = it, it != nil", "p.sentStalled = it, true"},
	{"2 list nothing", "send.go", "p.firstUnlisted = &op.item", ""},
	{"3 flag every offer as first", "send.go", "p.held.firstMatchedBy(op.widen(byFrom)) == op", "true"},
	{"3 offer the latest match", "send.go", "f := m.startRendezvous(op, Offer)",
		"if last := p.held.tail(byOrder); pattern.matches(last.key) { op = last.owner }\nf := m.startRendezvous(op, Offer)"},
	{"4 release during an offer", "send.go", "p.spent < p.limit && p.openOffer == 0", "p.spent < p.limit"},
	{"4 cancel during an offer", "cancel.go", "op.state == held && op.id != 0 && op.id == op.peer.openOffer", "false"},
	{"5 keep returned credit", "send.go", "p.spent = p.limit", ""},
	{"6 free credit at Reclaim", "credit.go", "p.window, p.reclaiming = pool.base, true",
		"p.window, p.reclaiming = pool.base, true\npool.available, p.loan = pool.available+p.loan, 0"},
	{"7 advance on Offer", "query.go", "p.pendingCursor, p.offered = 0, true", "p.queryCursor, p.pendingCursor, p.offered = p.pendingCursor, 0, true"},
	{"7 clear the stall on any None", "query.go", "flags&flagEmpty != 0", "true"},
	{"8 drop a listed key at once", "query.go", "kept = append(kept, k)", ""},
	{"8 leave passed probes behind", "query.go", "c.repostMatching(message, p.queryCursor)", ""},
	{"8 always ask about new entries", "query.go", "!listingDue || !p.offered", "true"},
	{"8 finish the listing first", "query.go", "!listingDue || !p.offered", "!listingDue"},
	{"8 rewind at every Want", "query.go", "if m.rewindIsCheaper(p) {", "if p.unlisted {"},
	{"9 accept any offer for AnyTag", "query.go", "op != nil && (op.tag != AnyTag || first)", "op != nil"},
	{"9 serve the latest receive", "query.go", "c.repostMatching(key{p.id, f.Tag}, math.MaxUint64)",
		"if last := c.posted.tail(byOrder); last.matches(key{p.id, f.Tag}) { op = last.owner }\nc.repostMatching(key{p.id, f.Tag}, math.MaxUint64)"},
	{"10 show any offer to AnyTag", "probe.go", "s&byTag == 0 && !first", "false"},
	{"10 keep cached what a receive takes", "receive.go", "c.uncacheMatching(op.key)", ""},
	{"10 keep a withdrawn offer cached", "receive.go", "c.uncacheWithdrawn(key{p.id, f.Tag}, f.ID)", ""},
	{"10 leave the probe in front", "query.go", "c.repostMatching(key{p.id, f.Tag}, math.MaxUint64)", "_ = math.MaxInt"},
	{"Ssend finishes when written", "send.go", "if op.synchronous {\n\t\tm.sendSynchronousEager", "if false {\nm.sendSynchronousEager"},
	{"Ssend is acknowledged on arrival", "inbound.go", "m.startStoring(p, c, f.Tag, e)", "_ = m.acknowledge(p, e.id)\nm.startStoring(p, c, f.Tag, e)"},
	{"Ssend that does not fit gets no FIN", "inbound.go", "cmp.Or(err, m.acknowledge(p, e.id))", "cmp.Or(err)"},
	{"Ssend loses its id when stored again", "cancel.go", "len(op.buf), op.id, op.elem", "len(op.buf), 0, op.elem"},
	{"Ssend is cancelled without asking", "cancel.go", "case op.state.awaitsReceive():", "case op.state == awaitingCTS:"},
	{"Ssend is received though recalled", "synchronous.go", "!p.arbiter.Claim(id)", "!p.arbiter.Claim(id) && false"},
	{"Ssend fails though claimed", "cancel.go", "arbiter.Recall(op.id)", "arbiter.Recall(op.id) || true"},
	{"Ssend shares the arbiter's word", "synchronous.go", "p.undecided |= op.arbiterBit()", ""},
	{"RGET fails a send that was fetched", "cancel.go", "if fetched || !p.ended", "if fetched && false || !p.ended"},
	{"RGET leaves a finished send exposed", "send.go", "op.unexpose()\n\t\tdelete(", "op.exposed = false\ndelete("},
	{"RGET trusts a failed fetch", "rget.go", "p.fetcher.Fetch(id, op.buf)", "(p.fetcher.Fetch(id, op.buf) || true)"},
	{"RGET cancels a send whose deferred receive has failed", "cancel.go", "Flags: flagMatched, ", ""},
	{"a buffered message overtakes a held one", "rget.go", "p.spent < p.limit && p.held.head == nil && p.queueHead == nil && p.openOffer == 0", "p.spent < p.limit"},
	{"a buffered message dies with its sender", "rget.go", "e.id != 0 && !e.isBuffered()", "e.id != 0"},
	{"a dropped message keeps its buffer", "receive.go", "p.discardBuffered(&msg.envelope)", ""},
	{"a message to a closed channel keeps its buffer", "inbound.go", "p.discardBuffered(&e)", ""},
	{"a message that does not fit keeps its buffer", "rget.go", "p.discardBuffered(e)", ""},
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
