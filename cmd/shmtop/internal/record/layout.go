package record

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A store's directory is laid out as follows. The layout is stored data, as the records are.
//
//	DAY/BUCKET/OWNER/ID.NUMBER.START.NODE.json   a record
//	DAY/BUCKET/OWNER/ID.NUMBER.START.NODE.alias  an empty file, by which a task of an array is found from its own number
//	running/HOST/NUMBER.START.NODE               a symbolic link to the record of a run that has not ended
//
// DAY is the date in UTC of the record's last update, so a query by time reads only recent days, and expiry removes whole days.
// BUCKET is the job's number rounded down to bucketSize. The tasks of an array and the components of a heterogeneous job all use
// the number that their ids begin with, so a query by job lists one bucket. OWNER is the uid of the job's owner, with
// privateSuffix if only that user may enter the directory. Every file's name has its node and the start of its run, so no two
// nodes or runs write the same file.
const (
	bucketSize    = 1000
	privateSuffix = ".private"
	recordSuffix  = ".json"
	aliasSuffix   = ".alias"
	runningDir    = "running"
)

var (
	numberPattern = regexp.MustCompile(`^[1-9]\d{0,17}$`)
	idPattern     = regexp.MustCompile(`^[1-9]\d{0,17}([_+](0|[1-9]\d{0,9}))?$`)
)

// CheckID returns an error unless id has the form 81723, 81723_5 or 81723+1.
func CheckID(id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("%q is not a job id: want one such as 81723, 81723_5 or 81723+1", id)
	}
	return nil
}

// Leader returns the number that a job id begins with. All tasks of an array have the same, and so have all components of a
// heterogeneous job.
func Leader(id string) string {
	if end := strings.IndexAny(id, "_+"); end >= 0 {
		return id[:end]
	}
	return id
}

func bucketOf(id string) string {
	number, _ := strconv.ParseInt(Leader(id), 10, 64) // the caller has checked the id
	return strconv.FormatInt(number-number%bucketSize, 10)
}

func dayOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// dir returns the directory for one of the record's files, relative to the store.
func (r *Record) dir(bucket string) string {
	owner := strconv.Itoa(r.Job.UID)
	if r.Job.Private {
		owner += privateSuffix
	}
	return filepath.Join(dayOf(r.Updated), bucket, owner)
}

// runName identifies a run on a node by what the recorder knows without the controller, so it is the same at every save.
func (r *Record) runName() string {
	return r.Job.Number + "." + strconv.FormatInt(r.Start.UnixMilli(), 10) + "." + url.PathEscape(r.Node)
}

func (r *Record) fileName(suffix string) string { return r.Job.ID + "." + r.runName() + suffix }

// Path returns where the record is saved, relative to the store's directory.
func (r *Record) Path() string {
	return filepath.Join(r.dir(bucketOf(r.Job.ID)), r.fileName(recordSuffix))
}

// file is a record or an alias, as a directory's listing describes it.
type file struct {
	day, dir, name string
	id, number     string
}

func newFile(day, dir, name string) file {
	id, rest, _ := strings.Cut(name, ".")
	number, _, _ := strings.Cut(rest, ".")
	return file{day, dir, name, id, number}
}

func (f file) isAlias() bool { return strings.HasSuffix(f.name, aliasSuffix) }
