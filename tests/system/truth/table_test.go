//go:build system

package truth

import (
	"fmt"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// row is all that was learnt about one program.
type row struct {
	program       program
	outcomes      map[way]outcome // a way is absent if it was not chosen, or if the program failed
	rerunLimit    int64           // 0 if nothing was suggested
	rerunFinished bool
}

// table returns the Markdown that docs/truth.md publishes.
func table(rows []row) string {
	heads := []string{"Program", "Own cgroup", "Shared cgroup", "Slurm job", "Rerun at", "Sum of RSS", "smem", "`time`", "MaxRSS"}
	text := tableLine(heads) + "|---|" + strings.Repeat("--:|", len(heads)-1) + "\n"
	for _, r := range rows {
		text += tableLine(r.cells())
	}
	return text
}

func tableLine(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func (r row) cells() []string {
	cells := []string{r.program.description}
	for _, w := range allWays {
		cell := "-"
		if o, ran := r.outcomes[w]; ran {
			cell = o.cell()
		}
		cells = append(cells, cell)
	}
	cells = append(cells, boldIf(r.rerunLimit > 0 && !r.rerunFinished, mebibytes(r.rerunLimit)))
	tools := r.outcomes[slurm].tools
	return append(cells, mebibytes(tools.sumOfRSS), mebibytes(tools.smem), mebibytes(tools.time), mebibytes(tools.sstat))
}

// cell gives shmtop's peak and then the truth.
func (o outcome) cell() string {
	cell := mebibytes(o.peak) + " / " + mebibytes(o.truth)
	if !o.exact {
		cell = "≈" + cell
	}
	return boldIf(len(o.faults()) > 0, cell)
}

func boldIf(failed bool, cell string) string {
	if failed {
		return "**" + cell + "**"
	}
	return cell
}

func mebibytes(bytes int64) string {
	if bytes == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f", float64(bytes)/size.MiB)
}
