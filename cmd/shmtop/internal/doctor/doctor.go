// Package doctor implements shmtop doctor. It reports how a node's Slurm and kernel count shared memory, and which
// settings would make them count it once.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// Options says what to examine.
type Options struct {
	Root         string // "/", except on a fixture
	SlurmConf    string // a file to judge in place of the running Slurm
	SlurmVersion string // a version to assume
}

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Problem Level = "problem"
)

// Count is how many times a page that N processes share is counted.
type Count string

// The counts.
const (
	NTimes   Count = "N times"
	Once     Count = "once"
	NotAtAll Count = "not at all"
	Unknown  Count = "unknown"
)

// Finding is the verdict on one topic.
type Finding struct {
	Topic string `json:"topic"`
	Level Level  `json:"level"`
	// Counted is set for the topics "reporting" and "enforcement".
	Counted Count  `json:"counted,omitempty"`
	Text    string `json:"text"`
	// Fix lists steps that must all be taken. Each is a command, or has the form "FILE: SETTING".
	Fix []string `json:"fix,omitempty"`
}

// Diagnosis holds all the findings about a node.
type Diagnosis struct {
	Version int `json:"version"`
	// SlurmSource is where Slurm's settings were read from. If the node has no Slurm, SlurmSource and Slurm are empty.
	SlurmSource  string    `json:"slurm_source"`
	SlurmVersion string    `json:"slurm_version"`
	Slurm        []Finding `json:"slurm"`
	Kernel       []Finding `json:"kernel"`
}

// Examine reads the node's settings, and changes none.
func Examine(ctx context.Context, options Options) (*Diagnosis, error) {
	k, err := readKernel(options.Root)
	if err != nil {
		return nil, err
	}
	d := &Diagnosis{Version: 1, Slurm: []Finding{}, Kernel: k.findings()}
	s, err := readSlurm(ctx, options)
	if err != nil {
		return nil, err
	}
	if s != nil {
		d.SlurmSource, d.SlurmVersion, d.Slurm = s.source, s.versionText, s.findings(k.cgroups)
	}
	return d, nil
}

const slurmFigureNote = "shmtop does not change the figure that Slurm itself records and enforces. Slurm's settings do, and so could " +
	"a jobacct_gather plugin built for this exact version of Slurm; onecopy ships none. " +
	"Job owners get the true figure, and a --mem for it, from shmtop run."

// Print writes the diagnosis as text for a terminal of the given width. A width of 0 means that the output is not a
// terminal.
func (d *Diagnosis) Print(out io.Writer, width int) error {
	const labelWidth, narrowest, widest = 24, 60, 100
	width = min(max(cmp.Or(width, widest), narrowest), widest)
	var page strings.Builder
	indent := strings.Repeat(" ", labelWidth)
	section := func(heading string, findings []Finding) {
		fmt.Fprintln(&page, wrap(heading, width))
		for _, f := range findings {
			text := wrap(f.Text, width-labelWidth)
			fmt.Fprintf(&page, "  %-9s%-13s%s\n", f.Level, f.Topic, strings.ReplaceAll(text, "\n", "\n"+indent))
			for _, step := range f.Fix {
				fmt.Fprintf(&page, "%sFix: %s\n", indent, show.Text(step))
			}
		}
	}
	if d.SlurmSource == "" {
		section("Slurm: not found (no answer from scontrol, and no slurm.conf)", nil)
	} else {
		section(fmt.Sprintf("%s, from %s", strings.TrimSpace("Slurm "+d.SlurmVersion), d.SlurmSource), d.Slurm)
		page.WriteByte('\n')
		section(slurmFigureNote, nil)
	}
	page.WriteByte('\n')
	section("Kernel", d.Kernel)
	_, err := io.WriteString(out, page.String())
	return err
}

// wrap breaks text into lines at spaces only. The terminal libraries would also break a flag at its hyphens.
func wrap(text string, width int) string {
	var lines []string
	for word := range strings.FieldsSeq(show.Text(text)) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}
