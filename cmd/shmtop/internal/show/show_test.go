package show

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/onecopy-hpc/onecopy/accounting"
)

const hostile = "a\n\t\x1b[2J\u009b\u202e\U000e0001é"

func TestOtherProcessesTextStaysText(t *testing.T) {
	name := hostile + "\xff"
	report := &accounting.Report{Jobs: []accounting.Job{{
		ID: name, Command: name, Processes: []accounting.Process{{Command: name}},
		Missing: []accounting.Missing{{Reason: name}}, Segments: []accounting.Segment{{Name: name, Owner: name}},
		User: name, Cgroup: &accounting.Cgroup{Path: name, Limit: new(int64(1)), LimitedBy: name},
	}}}
	for _, write := range []func(io.Writer, *accounting.Report) error{
		Layout{}.Table, Layout{Details: true}.Table, Layout{CgroupsOnly: true}.Table, Layout{}.Segments,
		JSON[*accounting.Report], JSONLine[*accounting.Report], new(CSV).Write,
	} {
		var out strings.Builder
		if err := write(&out, report); err != nil {
			t.Fatal(err)
		}
		text := out.String()
		unsafe := func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unsafe) || !strings.Contains(text, `a\n\t`) {
			t.Errorf("printed %q", text)
		}
	}
}

func TestJSONKeepsTheText(t *testing.T) {
	var out strings.Builder
	if err := JSON(&out, hostile); err != nil {
		t.Fatal(err)
	}
	var back string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != hostile {
		t.Errorf("read back %q, %v", back, err)
	}
}

func TestTableMarksWhatIsNotKnown(t *testing.T) {
	known := new(int64(700 << 20))
	unread := []accounting.Missing{{PID: 7, Reason: "smaps: permission denied"}}
	var out strings.Builder
	err := Layout{}.Table(&out, &accounting.Report{Jobs: []accounting.Job{
		{ID: "pid:1", Command: "/bin/whole -v", Total: known, Need: known, RSSSum: known, PSS: new(int64(200 << 20)),
			Exact: true, Complete: true, Cgroup: &accounting.Cgroup{Limit: new(int64(1 << 30))}},
		{ID: "pid:2", Command: "partly", Total: known, Need: known, RSSSum: known, Missing: unread},
		{ID: "pid:3", Command: "closed", RSSSum: known, Missing: unread},
	}})
	const want = `JOB    PROCS     TOTAL      NEED  LIMIT  RSS SUM    SAVES  COMMAND
pid:1      0   700 MiB   700 MiB  1 GiB  700 MiB  500 MiB  whole -v
pid:2      0  ≥700 MiB  ≥700 MiB      -  700 MiB        ?  partly
pid:3      0         ?         ?      -  700 MiB        ?  closed

≥ is a lower bound and ? is unknown.
Incomplete: 2 processes could not be read (smaps: permission denied).
`
	if err != nil || out.String() != want {
		t.Errorf("%v\n%s", err, out.String())
	}
}

func TestRowsFitTheTerminal(t *testing.T) {
	large := new(int64(1023 << 20))
	report := &accounting.Report{Jobs: []accounting.Job{{
		ID: "container:" + strings.Repeat("f", 64), Command: strings.Repeat("計算", 90), Total: large, Need: large,
		RSSSum: large, PSS: new(int64(0)), Complete: true, Cgroup: &accounting.Cgroup{Limit: large},
		Segments: []accounting.Segment{{Kind: accounting.Anonymous, Name: strings.Repeat("n", 200)}},
	}}}
	for _, write := range []func(io.Writer, *accounting.Report) error{
		Layout{Width: 80}.Table, Layout{Width: 80, CgroupsOnly: true}.Table, Layout{Width: 80}.Segments,
	} {
		var out strings.Builder
		if err := write(&out, report); err != nil {
			t.Fatal(err)
		}
		for line := range strings.SplitSeq(out.String(), "\n") {
			if Width(line) > 80 {
				t.Errorf("too wide: %s", line)
			}
		}
	}
}

func TestWidthIsInTerminalCells(t *testing.T) {
	for text, want := range map[string]int{"≥1 MiB": 6, "計算": 4, "e\u0301": 1, "\x1b[1mbold\x1b[m": 4} {
		if got := Width(text); got != want {
			t.Errorf("%q is %d cells wide, want %d", text, got, want)
		}
	}
	if got := PadRight(Truncate("計算計算", 6), 6); got != "計算… " {
		t.Errorf("got %q", got)
	}
}
