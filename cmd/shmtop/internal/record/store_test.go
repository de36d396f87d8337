package record

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const day = 24 * time.Hour

var epoch = time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)

// newStore returns an empty store, and the list to which it adds what it skips.
func newStore(t *testing.T) (*Store, *[]string) {
	t.Helper()
	var skipped []string
	return &Store{Dir: filepath.Join(t.TempDir(), "records"), Skipped: func(err error) { skipped = append(skipped, err.Error()) }}, &skipped
}

// newRecord returns the record of a job that asked for 1 GiB and ran for an hour, some time after the epoch.
func newRecord(id, node string, after time.Duration, peakMiB int64) *Record {
	start := epoch.Add(after)
	r := report.New("host-"+node, peak.Peak{Bytes: new(peakMiB * size.MiB), Exact: true}, 0, time.Hour)
	r.Requested = new(int64(size.GiB))
	return &Record{
		Version: Version, Node: node, Start: start, Updated: start.Add(time.Hour), Report: r,
		Job: Job{Number: Leader(id), ID: id, Submitted: start, UID: 4242, Nodes: node},
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func save(t *testing.T, s *Store, records ...*Record) {
	t.Helper()
	for _, r := range records {
		check(t, s.Save(r))
	}
}

func runsOf(t *testing.T, s *Store, id string) []*Summary {
	t.Helper()
	runs, err := s.Job(id)
	check(t, err)
	return runs
}

func wantPeaks(t *testing.T, runs []*Summary, want ...int64) {
	t.Helper()
	var got []int64
	for _, run := range runs {
		got = append(got, *run.Report.Bytes/size.MiB)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the peaks are %v MiB, want %v", got, want)
	}
}

func TestARecordMovesWhenItsDayOrItsIDChanges(t *testing.T) {
	s, _ := newStore(t)
	r := newRecord("5001", "n1", 0, 10)
	r.Running = true
	save(t, s, r)
	r.Job.ID, r.Updated, r.Report.Bytes = "4990_7", r.Updated.Add(day), new(int64(20*size.MiB))
	save(t, s, r)
	for _, id := range []string{"5001", "4990_7", "4990"} {
		wantPeaks(t, runsOf(t, s, id), 20)
	}
	if files, _ := filepath.Glob(s.Dir + "/*/*/*/*.json"); len(files) != 1 {
		t.Errorf("want one file, got %q", files)
	}

	unfinished, err := s.Unfinished("host-n1")
	if err != nil || len(unfinished) != 1 || unfinished[0].Job.ID != "4990_7" {
		t.Fatalf("got %v, %v", unfinished, err)
	}
	r.Running = false
	save(t, s, r)
	if unfinished, err := s.Unfinished("host-n1"); err != nil || len(unfinished) != 0 {
		t.Errorf("after the end, got %v, %v", unfinished, err)
	}
}

func TestTheLaterOfTwoCopiesCounts(t *testing.T) {
	s, _ := newStore(t)
	earlier, later := newRecord("7", "n1", 0, 10), newRecord("7", "n1", 0, 20)
	later.Updated = later.Updated.Add(day)
	save(t, s, earlier, later)
	runs := runsOf(t, s, "7")
	wantPeaks(t, runs, 20)
	if len(runs[0].Records) != 1 {
		t.Errorf("got %d records", len(runs[0].Records))
	}
}

func TestADamagedRecordIsNamedAndSkipped(t *testing.T) {
	replace := func(old, with string) func([]byte) []byte {
		return func(text []byte) []byte { return bytes.Replace(text, []byte(old), []byte(with), 1) }
	}
	for name, damage := range map[string]func([]byte) []byte{
		"empty":           func([]byte) []byte { return nil },
		"truncated":       func(text []byte) []byte { return text[:len(text)/2] },
		"null":            func([]byte) []byte { return []byte("null") },
		"newer":           replace(`"version":1`, `"version":2`),
		"of another job":  replace(`"number":"7"`, `"number":"8"`),
		"negative":        replace(`"peak_bytes":`, `"peak_bytes":-`),
		"zero request":    replace(`"requested_bytes":1073741824`, `"requested_bytes":0`),
		"zero suggestion": replace(`"suggested_mem":"48M"`, `"suggested_mem":"0M"`),
	} {
		t.Run(name, func(t *testing.T) {
			s, skipped := newStore(t)
			good, bad := newRecord("7", "n1", 0, 10), newRecord("7", "n2", 0, 20)
			good.Job.Nodes = "n[1-2]"
			save(t, s, good, bad)
			path := filepath.Join(s.Dir, bad.Path())
			text, err := os.ReadFile(path)
			check(t, err)
			check(t, os.WriteFile(path, damage(text), fileMode))

			runs := runsOf(t, s, "7")
			wantPeaks(t, runs, 10)
			if len(*skipped) != 1 || !strings.Contains((*skipped)[0], path) {
				t.Errorf("skipped %q", *skipped)
			}
			if run := runs[0]; !slices.Equal(run.Missing, []string{"n2"}) || run.Report.SuggestedMem != nil {
				t.Errorf("%q are missing, and the suggestion is %v", run.Missing, run.Report.SuggestedMem)
			}
		})
	}
}

func TestAPrivateRecordIsClosedToOtherUsers(t *testing.T) {
	s, _ := newStore(t)
	r := newRecord("7", "n1", 0, 10)
	r.Job.Private = true
	save(t, s, r)
	wantPeaks(t, runsOf(t, s, "7"), 10)
	dir := filepath.Dir(filepath.Join(s.Dir, r.Path()))
	info, err := os.Stat(dir)
	check(t, err)
	acl := make([]byte, size.KiB)
	length, err := unix.Getxattr(dir, "system.posix_acl_access", acl)
	want := fs.FileMode(0o750) // the group's bits show the list's mask
	if errors.Is(err, unix.EOPNOTSUPP) {
		want = privateDirMode
	} else if err != nil || !bytes.Equal(acl[:length], posixACL(r.Job.UID)) {
		t.Errorf("the access control list is wrong or missing: %v", err)
	}
	if info.Mode().Perm() != want {
		t.Errorf("the directory has mode %v, want %v", info.Mode(), want)
	}
}

func TestRecordsArePublicWhateverTheUmask(t *testing.T) {
	s, _ := newStore(t)
	defer unix.Umask(unix.Umask(0o077))
	save(t, s, newRecord("7", "n1", 0, 10))
	check(t, filepath.Walk(s.Dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&0o004 == 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestADirectoryThatOthersMayWriteIsRefused(t *testing.T) {
	s, _ := newStore(t)
	r := newRecord("7", "n1", 0, 10)
	save(t, s, r)
	check(t, os.Chmod(s.Dir, 0o777))
	_, readErr := s.Job("7")
	for _, err := range []error{readErr, s.Save(r)} {
		if err == nil || !strings.Contains(err.Error(), "chmod go-w") {
			t.Errorf("got %v", err)
		}
	}
}

func TestExpireRemovesOnlyEarlierDays(t *testing.T) {
	s, _ := newStore(t)
	save(t, s, newRecord("7", "n1", 0, 10), newRecord("8", "n1", day, 20))
	foreign := filepath.Join(s.Dir, "1999-notes")
	check(t, os.Mkdir(foreign, publicDirMode))
	check(t, s.Expire(epoch.Add(day+5*time.Hour)))
	if _, err := s.Job("7"); !errors.Is(err, ErrNoRecord) {
		t.Errorf("the expired job gives %v", err)
	}
	wantPeaks(t, runsOf(t, s, "8"), 20)
	_, err := os.Stat(foreign)
	check(t, err)
}

func TestEachSelectsByTimeUserAndAccount(t *testing.T) {
	s, _ := newStore(t)
	old, other, physics := newRecord("1", "n1", 0, 1), newRecord("2002", "n1", 2*day, 2), newRecord("3", "n1", 2*day, 3)
	other.Job.UID, physics.Job.Account = 4243, "physics"
	// Job 4 peaked on a node where it ended days before it did on the other.
	early, late := newRecord("4", "n1", 0, 40), newRecord("4", "n2", 0, 4)
	late.Updated = epoch.Add(3 * day)
	save(t, s, old, other, physics, early, late)
	for _, test := range []struct {
		query Query
		want  []int64
	}{
		{Query{}, []int64{1, 3, 40, 2}},
		{Query{Since: epoch.Add(2 * time.Hour)}, []int64{3, 40, 2}},
		{Query{UID: new(4243)}, []int64{2}},
		{Query{Account: "Physics"}, []int64{3}},
	} {
		var runs []*Summary
		check(t, s.Each(test.query, func(run *Summary) { runs = append(runs, run) }))
		wantPeaks(t, runs, test.want...)
	}
}

func TestALateDescriptionReplacesTheRecordOfAnEndedRun(t *testing.T) {
	for _, seenUID := range []int{4242, 0} { // the recorder may not have seen the owner either
		s, _ := newStore(t)
		bare, described := newRecord("2007", "n1", 0, 10), newRecord("7_1", "n1", 0, 10)
		bare.Job = Job{Number: "2007", ID: "2007", UID: seenUID, Private: true}
		described.Job.Number = "2007"
		save(t, s, bare, described)
		var ids []string
		check(t, s.Each(Query{}, func(run *Summary) { ids = append(ids, run.Job.ID) }))
		if !slices.Equal(ids, []string{"7_1"}) {
			t.Errorf("the store has %q", ids)
		}
	}
}
