package live

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestListAt80Columns(t *testing.T) {
	c := newConsole(t, sharing("launch:0123456789", 2048), limited(sharing("slurm:7", 950), 1000))
	c.shows("2 jobs: 2.9 GiB of 8 GiB, sharing saves 11.7 GiB", "JOB TOTAL▾ NEED RSS SUM OF LIMIT COMMAND",
		"2 GiB 2 GiB 10 GiB █▌···· 25% RAM run-", "slurm:7 950 MiB 950 MiB 4.6 GiB █████▊ 95%! run-")
	c.keys("sss")
	c.shows("NEED", "SAVES▾", "8 GiB █", "3.7 GiB █")
}

func TestNeedStaysInEveryOrderWhileTwoFiguresFit(t *testing.T) {
	c := newConsole(t, sharing("launch:0123456789", 700))
	for width := 35; width <= 200; width++ {
		c.Update(tea.WindowSizeMsg{Width: width, Height: 24})
		for range orders {
			c.shows(" NEED")
			c.keys("s")
		}
	}
}

func TestNarrowListCutsTheIDAndKeepsTheTotal(t *testing.T) {
	c := newConsole(t, sharing("launch:0123456789", 700))
	c.Update(tea.WindowSizeMsg{Width: 20, Height: 3})
	c.shows("▸launch:… 700 MiB")
}

func TestOpenedJobFits80By24(t *testing.T) {
	c := newConsole(t, limited(sharing("a", 500), 1000))
	c.keys("enter")
	c.shows("Need 500 MiB = 500 MiB shared", "Limit 1000 MiB, from memory.max", "105 100 MiB ? 500 MiB ? rank", "table-a")
}

func TestGraph(t *testing.T) {
	c := newConsole(t, sharing("a", 100))
	c.sample(accounting.Job{ID: "a"})
	c.sample(sharing("a", 300))
	c.sample(sharing("a", 400))
	c.width = axisWidth + 4
	want := " 400 MiB ┤  ▄█\n       0 ┤▄?██"
	if got := styles.ReplaceAllString(strings.Join(c.graph(3)[:2], "\n"), ""); got != want {
		t.Errorf("the graph is\n%s\nwant\n%s", got, want)
	}
}

func TestGraphKeepsToTimeWhenSamplingSlows(t *testing.T) {
	past := series{needs: []int64{1, 9, 2, 3, 4}}
	for _, seconds := range []int64{0, 1, 2, 8, 16} {
		past.times = append(past.times, time.Unix(seconds, 0))
	}
	if got, covered := past.plot(5, time.Second); !slices.Equal(got, []int64{9, 2, 3, 3, 4}) || covered != 16*time.Second {
		t.Errorf("the columns are %v over %v", got, covered)
	}
}

func TestUnknownNeverLooksLikeZero(t *testing.T) {
	unread := accounting.Job{ID: "b", Missing: []accounting.Missing{{PID: 9, Reason: "permission denied"}},
		Processes: []accounting.Process{{PID: 9}}}
	partial := sharing("a", 1024)
	partial.Complete, partial.Exact = false, false
	c := newConsole(t, partial, unread)
	c.shows("2 jobs: ≥1 GiB", "≥1 GiB ≥5 GiB ?", "≥12%", "? ? ? ?", "≥ is a lower bound")
	c.keys("down", "enter")
	c.shows("could not be read, such as 9: permission denied", "9 ? ? ? ?")
	c.hides("0 B")
}

func TestCgroupFiguresStandInWhereNoProcessIsRead(t *testing.T) {
	job := limited(accounting.Job{ID: "a"}, 400)
	job.Cgroup.Unreclaimable, job.Cgroup.Charged = new(int64(200*size.MiB)), new(int64(300*size.MiB))
	newConsole(t, job).shows("NEED CHARGED", "200 MiB 300 MiB ███··· 50%")
}

var styles = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// For any screen size, keys and job names, the view must fill the screen exactly, and contain no escape sequences but
// its own styles.
func TestViewStaysWithinTheScreen(t *testing.T) {
	const hostile = "計算\x1b[2J\x1b[8m\x1b]0;title\a\n\t\xff\u202e\u009b🧪e\u0301"
	odd := limited(sharing(hostile, 700), 600)
	odd.User, odd.Command, odd.Cgroup.LimitedBy = hostile, strings.Repeat(hostile, 100), hostile
	odd.Processes[0].Command, odd.Missing = strings.Repeat("計", 90), []accounting.Missing{{Reason: hostile}}
	odd.Segments[0].SharedWith = []string{hostile}
	jobs := []accounting.Job{odd, sharing("plain", 0), {ID: "unknown"}}
	keys := []string{"enter", "enter", "esc", "down", "tab", "k", "G", "s", "r", "/", "?", "計"}

	random := rand.New(rand.NewPCG(1, 2))
	c := newConsole(t, jobs...)
	for range 2000 {
		switch random.IntN(5) {
		case 0:
			c.Update(tea.WindowSizeMsg{Width: random.IntN(1 << random.IntN(9)), Height: 1 + random.IntN(1<<random.IntN(7))})
		case 1:
			c.sample(jobs[random.IntN(len(jobs)+1):]...)
		default:
			c.keys(keys[random.IntN(len(keys))])
		}
		content := c.View().Content
		lines := strings.Split(styles.ReplaceAllString(content, ""), "\n")
		if len(lines) != c.height || strings.Contains(content, "\x1b[8m") {
			t.Fatalf("at %dx%d the view is %q", c.width, c.height, content)
		}
		for _, line := range lines {
			if show.Width(line) > c.width || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Fatalf("at %dx%d a line is %q", c.width, c.height, line)
			}
		}
	}
}
