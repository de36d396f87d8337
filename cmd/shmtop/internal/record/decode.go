package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// maxFileBytes is far above the size of a record with many leftovers, and typicalFileBytes above that of one with none.
	maxFileBytes     = 64 * size.MiB
	typicalFileBytes = 4 * size.KiB
	// maxFigure is more memory than a node has, and is low enough that a percentage of it does not overflow.
	maxFigure = 1 << 55
)

// readFile reads and checks one record. Its errors name the file.
func readFile(path string) (*Record, error) {
	// O_NONBLOCK keeps a named pipe from blocking the reader.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text := bytes.NewBuffer(make([]byte, 0, typicalFileBytes))
	if _, err := text.ReadFrom(io.LimitReader(f, maxFileBytes)); err != nil {
		return nil, err
	}
	r, err := decode(text.Bytes())
	if err == nil && r.fileName(recordSuffix) != filepath.Base(path) {
		err = errors.New("damaged record: its job, node or start differs from the file's name")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func decode(text []byte) (*Record, error) {
	var r Record
	err := json.Unmarshal(text, &r)
	if r.Version > Version {
		return nil, fmt.Errorf("the record has version %d, which needs a newer shmtop", r.Version)
	}
	if err == nil {
		err = r.check()
	}
	if err != nil {
		return nil, fmt.Errorf("damaged record: %w", err)
	}
	return &r, nil
}

// check returns an error for a record that has no place in a store, or that cannot be shown.
func (r *Record) check() error {
	switch {
	case r.Version != Version:
		return fmt.Errorf("its version is %d", r.Version)
	case !numberPattern.MatchString(r.Job.Number):
		return fmt.Errorf("%q is not a job number", r.Job.Number)
	case r.Job.UID < 0:
		return errors.New("it has no owner")
	case r.Node == "":
		return errors.New("it names no node")
	case r.Start.IsZero() || r.Updated.IsZero():
		return errors.New("its start or its last update is missing")
	case r.Report == nil:
		return errors.New("it has no report")
	case !plausible(r.Report):
		return errors.New("its figures are impossible")
	}
	return CheckID(r.Job.ID)
}

func plausible(r *report.Report) bool {
	impossible := func(bytes int64) bool { return bytes < 0 || bytes > maxFigure }
	for _, figure := range []*int64{r.Bytes, r.Sampled, r.Requested} {
		if figure != nil && impossible(*figure) {
			return false
		}
	}
	for _, suggestion := range []*report.Mebibytes{r.SuggestedMem, r.SuggestedMemPerCPU} {
		if suggestion != nil && *suggestion <= 0 { // --mem=0 requests the whole node
			return false
		}
	}
	switch {
	case r.Requested != nil && *r.Requested == 0,
		r.Breakdown != nil && r.Bytes == nil,
		r.Sampled != nil && r.Breakdown == nil,
		len(r.Nodes) > 0 || len(r.Components) > 0: // only a merged report has those
		return false
	}
	return !slices.ContainsFunc(r.Timeline.Need, impossible)
}
