package limit

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/textfile"
)

// report is the part of a report of shmtop run that a limit is computed from.
type report struct {
	Version   int                  `json:"version"`
	Peak      *int64               `json:"peak_bytes"`
	Breakdown accounting.Breakdown `json:"peak_breakdown"`
	Suggested string               `json:"suggested_mem"`
	Complete  *bool                `json:"complete"`
	Gaps      []string             `json:"gaps"`
	ExitCode  int                  `json:"exit_code"`
	CutShort  bool                 `json:"cut_short"`
	OOM       *oom.Event           `json:"oom"`
}

func fromReport(path string, margin *Margin) (amount, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return amount{}, err
	}
	var r report
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return amount{}, fmt.Errorf("%s is not a report of shmtop run: %w", path, err)
	}
	if err := r.check(); err != nil {
		return amount{}, fmt.Errorf("%s %w", path, err)
	}
	wanted := margin.addTo(*r.Peak+r.Breakdown.CleanFiles, "at the peak in "+path+", with mapped files")
	// Without --margin, the report's own suggestion is better, because it is based on every sample of the run.
	if suggested, err := size.Parse(r.Suggested); margin == nil && err == nil && suggested > *r.Peak && suggested <= maxSize {
		wanted = amount{bytes: suggested, reason: fmt.Sprintf("as %s suggests for its peak of %s", path, size.Format(*r.Peak))}
	}
	if r.ExitCode != 0 {
		wanted.notes = []string{fmt.Sprintf("that run ended with status %d, perhaps before its real peak", r.ExitCode)}
	} else if r.CutShort {
		wanted.notes = []string{"that run was cut short, perhaps before its real peak"}
	}
	return wanted, nil
}

// check returns an error if the report is unusable. The error's text continues a sentence that begins with the report's
// name.
func (r report) check() error {
	switch {
	case r.Complete == nil:
		return errors.New("is not a report of shmtop run: save one with shmtop run --report FILE")
	case r.Version != 1:
		return fmt.Errorf("is a report of version %d, and this shmtop reads version 1", r.Version)
	case !*r.Complete:
		return errors.New(strings.Join(append([]string{"is incomplete, so its peak may be too low"}, r.Gaps...), ": "))
	case r.OOM != nil:
		return errors.New("is of a run that ran out of memory, so its peak is too low: measure one with more room")
	case r.Peak == nil || *r.Peak <= 0 || *r.Peak > maxSize || r.Breakdown.CleanFiles < 0 || r.Breakdown.CleanFiles > maxSize:
		return errors.New("has no usable peak_bytes")
	}
	return nil
}
