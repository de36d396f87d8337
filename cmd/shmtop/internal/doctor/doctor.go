// Package doctor says how a node's Slurm and kernel count shared memory, and which settings would put that right.
package doctor

import (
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

// Count is how often a page that N processes share is counted.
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
	// Fix is steps to take together, each a command or "FILE: SETTING".
	Fix []string `json:"fix,omitempty"`
}

// Diagnosis is all that was found.
type Diagnosis struct {
	Version int `json:"version"`
	// SlurmSource is where Slurm's settings were read. It is empty, like Slurm, if there are none.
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

const slurmsOwnFigure = "shmtop does not change the figure that Slurm itself records and enforces. Slurm's settings do, and so could " +
	"a jobacct_gather plugin built for this exact version of Slurm; onecopy ships none. " +
	"Job owners get the true figure, and a --mem for it, from shmtop run."

// Print writes the diagnosis for a person, for a terminal of some width or, with 0, for a file.
func (d *Diagnosis) Print(out io.Writer, width int) error {
	const labelWidth, narrowest, widest = 24, 60, 100
	if width == 0 {
		width = widest
	}
	width = min(max(width, narrowest), widest)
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
		section(slurmsOwnFigure, nil)
	}
	page.WriteByte('\n')
	section("Kernel", d.Kernel)
	_, err := io.WriteString(out, page.String())
	return err
}

// wrap breaks text at spaces only, where the terminal libraries would also break a flag at its hyphens.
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
