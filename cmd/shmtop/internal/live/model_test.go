package live

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// console drives a model as a terminal and a sampler would, with a fake clock.
type console struct {
	*model
	t   *testing.T
	now time.Time
}

func newConsole(t *testing.T, jobs ...accounting.Job) *console {
	c := &console{t: t, now: time.Date(2026, 1, 1, 12, 0, 0, 0, time.Local)}
	c.model = newModel(time.Second, func() time.Time { return c.now })
	c.sample(jobs...)
	c.Update(tea.WindowSizeMsg{Width: 80, Height: 24})
	return c
}

// sharing returns a job of five processes that share all their memory.
func sharing(id string, mebibytes int64) accounting.Job {
	bytes := mebibytes * size.MiB
	job := accounting.Job{ID: id, User: "root", Command: "/bin/run-" + id, Complete: true, Exact: true,
		Total: &bytes, Need: &bytes, PSS: &bytes, RSSSum: new(5 * bytes), Breakdown: &accounting.Breakdown{Segments: bytes},
		Segments: []accounting.Segment{{Name: "table-" + id, Resident: bytes, Exact: true}}}
	for pid := 101; pid <= 105; pid++ {
		job.Processes = append(job.Processes, accounting.Process{PID: pid, Command: "rank", PSS: new(bytes / 5), RSS: &bytes})
	}
	return job
}

func limited(job accounting.Job, mebibytes int64) accounting.Job {
	job.Cgroup = &accounting.Cgroup{Limit: new(mebibytes * size.MiB), LimitedBy: "memory.max"}
	return job
}

func (c *console) sample(jobs ...accounting.Job) {
	c.now = c.now.Add(time.Second)
	c.Update(sampler.Reading{Interval: time.Second, Report: &accounting.Report{Time: c.now, Memory: 8 * size.GiB, Jobs: jobs}})
}

// keys presses each named key, and types any other text. It returns the last key's command.
func (c *console) keys(keys ...string) (command tea.Cmd) {
	named := map[string]tea.KeyPressMsg{"enter": {Code: tea.KeyEnter}, "esc": {Code: tea.KeyEscape}, "tab": {Code: tea.KeyTab},
		"down": {Code: tea.KeyDown}, "backspace": {Code: tea.KeyBackspace}, "ctrl+c": {Code: 'c', Mod: tea.ModCtrl}}
	for _, text := range keys {
		if press, ok := named[text]; ok {
			_, command = c.Update(press)
			continue
		}
		for _, r := range text {
			_, command = c.Update(tea.KeyPressMsg{Code: r, Text: string(r)})
		}
	}
	return command
}

// screen returns the view without its styles, and with each run of spaces collapsed.
func (c *console) screen() string {
	lines := strings.Split(ansi.Strip(c.View().Content), "\n")
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), " ")
	}
	return strings.Join(lines, "\n")
}

func (c *console) shows(texts ...string) {
	c.t.Helper()
	for _, text := range texts {
		if !strings.Contains(c.screen(), text) {
			c.t.Errorf("%q is not on the screen:\n%s", text, c.screen())
		}
	}
}

func (c *console) hides(text string) {
	c.t.Helper()
	if strings.Contains(c.screen(), text) {
		c.t.Errorf("%q is on the screen:\n%s", text, c.screen())
	}
}

func (c *console) lists(want ...string) {
	c.t.Helper()
	var ids []string
	for _, job := range c.rows {
		ids = append(ids, job.ID)
	}
	if !slices.Equal(ids, want) {
		c.t.Errorf("the rows are %v, want %v", ids, want)
	}
}

func TestSelectionFollowsItsJob(t *testing.T) {
	c := newConsole(t, sharing("a", 300), sharing("b", 200), sharing("c", 100))
	c.keys("down")
	c.sample(sharing("a", 300), sharing("b", 900), sharing("c", 100))
	c.lists("b", "a", "c")
	c.shows("▸b 900 MiB")
	c.keys("r")
	c.lists("c", "a", "b")
	c.shows("▸b 900 MiB", "TOTAL▴")
}

func TestSorting(t *testing.T) {
	c := newConsole(t, accounting.Job{ID: "a"}, limited(sharing("b", 100), 110), sharing("c", 300))
	c.lists("c", "b", "a")
	c.keys("ssss")
	c.shows("OF LIMIT▾")
	c.lists("b", "c", "a")
	c.keys("s")
	c.lists("a", "b", "c")
}

func TestSortingByNeed(t *testing.T) {
	sharer := sharing("sharer", 100)
	sharer.Need = new(3 * *sharer.Total)
	c := newConsole(t, sharing("alone", 200), sharer)
	c.lists("alone", "sharer")
	c.keys("s")
	c.shows("NEED▾")
	c.lists("sharer", "alone")
}

func TestFilter(t *testing.T) {
	solver := sharing("qcd", 100)
	solver.Processes[0].PID = 4242
	c := newConsole(t, sharing("heat", 200), solver)
	if c.keys("/", "Q", "backspace", "q") != nil {
		t.Error("a q in the filter quit")
	}
	c.lists("qcd")
	c.keys("x", "enter", "enter", "down")
	c.shows("No job matches")
	c.keys("esc")
	c.lists("heat", "qcd")
	c.keys("/", "ROOT 4242")
	c.lists("qcd")
	if c.keys("ctrl+c") == nil {
		t.Error("Ctrl-C in the filter did not quit")
	}
}

func TestChosenJobIsSaidToHaveEnded(t *testing.T) {
	c := newConsole(t, sharing("a", 300), sharing("b", 200))
	c.keys("enter")
	c.sample(sharing("b", 200))
	c.sample(sharing("b", 200))
	c.shows("a ended at 12:00:02", "a of root, as last seen", "table-a")
	c.keys("esc")
	c.shows("▸a - - - - ended", "last needed 300 MiB")
	c.keys("down")
	c.lists("b")
	c.hides("ended")
}

func TestSelectionThatNobodyChoseMovesOn(t *testing.T) {
	c := newConsole(t, sharing("a", 300), sharing("b", 200))
	c.sample(sharing("b", 200))
	c.shows("▸b")
}

func TestSampledScopeEnds(t *testing.T) {
	for _, gone := range []error{accounting.ErrNoProcess, accounting.ErrNoJob, accounting.ErrNoCgroup} {
		c := newConsole(t, sharing("a", 300))
		c.Update(sampler.Reading{Err: fmt.Errorf("a: %w", gone)})
		c.shows("a ended at 12:00:01")
		c.hides("failed")
	}
}

func TestFailedSampleKeepsTheLastFiguresAndAgesThem(t *testing.T) {
	c := newConsole(t, sharing("a", 300))
	c.now = c.now.Add(7 * time.Second)
	c.Update(sampler.Reading{Err: errors.New("out of descriptors")})
	c.shows("Sampling failed: out of descriptors", "▸a 300 MiB", "7s ago")
	c.sample(sharing("a", 300))
	c.hides("failed")
}

func TestSlowedSamplingIsNoted(t *testing.T) {
	c := newConsole(t, sharing("a", 300))
	c.hides("slowed")
	c.Update(sampler.Reading{Report: c.report, Interval: 4 * time.Second})
	c.shows("slowed to every 4s")
}

func TestHistoryIsBounded(t *testing.T) {
	c := newConsole(t, sharing("watched", 1))
	c.keys("enter")
	for i := range 3 * historyLength {
		c.sample(sharing("steady", int64(i)), sharing(fmt.Sprint("brief", i), 1))
	}
	if got := len(c.history.jobs); got != 3 {
		t.Errorf("the history has %d jobs, want the two that run and the watched one", got)
	}
	steady := c.history.jobs["steady"]
	if len(steady.needs) != historyLength || len(c.history.times) != historyLength || steady.needs[0] != 2*historyLength*size.MiB {
		t.Errorf("the history has %d samples from %d, want the last %d", len(steady.needs), steady.needs[0], historyLength)
	}
	c.sample(sharing("watched", 1))
	if got := len(c.history.jobs["watched"].needs); got != 1 {
		t.Errorf("a job that came back has %d samples, want 1", got)
	}
}

func TestScrolling(t *testing.T) {
	var jobs []accounting.Job
	for i := range 100 {
		jobs = append(jobs, sharing(fmt.Sprint("job", i), int64(200-i)))
	}
	jobs[99].Segments = slices.Repeat(jobs[99].Segments, 100)
	c := newConsole(t, jobs...)
	c.keys("G")
	c.shows("▸job99", "100/100")
	c.keys("enter")
	c.hides("5 processes")
	c.keys("tab", "tab", "tab")
	c.shows("5 processes")
	c.keys("tab")
	c.shows("run-job99")
}
