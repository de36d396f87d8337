package show

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// listedSegment is a segment together with its holders in all the jobs of a report.
type listedSegment struct {
	accounting.Segment
	// Jobs lists every job that holds the segment. Here SharedWith and SharedWithCount cover only those jobs that the
	// report leaves out.
	Jobs []string `json:"jobs"`
}

// listSegments returns each segment of a report once, largest first.
func listSegments(report *accounting.Report) []*listedSegment {
	type identity struct {
		kind          accounting.SegmentKind
		device, inode uint64
	}
	list, seen := []*listedSegment{}, map[identity]*listedSegment{}
	reported := map[string]bool{}
	for _, job := range report.Jobs {
		reported[job.ID] = true
	}
	for _, job := range report.Jobs {
		for _, s := range job.Segments {
			id := identity{s.Kind, s.Device, s.Inode}
			listed := seen[id]
			if listed == nil {
				listed = newListedSegment(s, job.ID, reported)
				seen[id] = listed
				list = append(list, listed)
			}
			listed.Holders = append(listed.Holders, s.Holders...)
		}
	}
	for _, s := range report.Leftovers {
		s.Holders, s.SharedWith = []int{}, []string{}
		list = append(list, &listedSegment{s, []string{}})
	}
	slices.SortStableFunc(list, func(a, b *listedSegment) int { return cmp.Compare(b.Resident, a.Resident) })
	return list
}

// newListedSegment returns the entry for a segment that was first found in the job named first. The caller adds the
// holders' pids.
func newListedSegment(s accounting.Segment, first string, reported map[string]bool) *listedSegment {
	jobs, leftOut := []string{first}, []string{}
	for _, id := range s.HolderJobs {
		if id != first {
			jobs = append(jobs, id)
		}
		if !reported[id] {
			leftOut = append(leftOut, id)
		}
	}
	s.Holders = nil
	s.SharedWith, s.SharedWithCount = leftOut[:min(len(leftOut), accounting.MaxSharedWith)], len(leftOut)
	return &listedSegment{s, jobs}
}

func unreadProcesses(jobs []accounting.Job) int {
	unread := 0
	for _, job := range jobs {
		unread += len(job.Missing)
	}
	return unread
}

// SegmentsJSON writes each segment of a report once, as JSON.
func SegmentsJSON(w io.Writer, report *accounting.Report) error {
	return JSON(w, struct {
		Version  int              `json:"version"`
		Host     string           `json:"host"`
		Time     time.Time        `json:"time"`
		Complete bool             `json:"complete"`
		Segments []*listedSegment `json:"segments"`
	}{report.Version, report.Host, report.Time, unreadProcesses(report.Jobs) == 0, listSegments(report)})
}

// Segments writes a table with each segment of a report once, and the jobs that hold it.
func (l Layout) Segments(w io.Writer, report *accounting.Report) error {
	var (
		page             bytes.Buffer
		orphans          int
		unseen           bool
		orphanedResident int64
	)
	g := NewGrid(TextColumn("KIND"), FigureColumn("RESIDENT"), FigureColumn("SWAPPED"), TextColumn("OWNER"),
		FigureColumn("PROCS"), TextColumn("HELD BY"), TextColumn("NAME"))
	segments := listSegments(report)
	for _, s := range segments {
		holders, processes := strings.Join(s.Jobs, ","), strconv.Itoa(len(s.Holders))
		switch {
		case s.Orphan:
			holders = "ORPHAN"
			orphans++
			orphanedResident += s.Resident
		case len(s.Jobs) == 0:
			holders, processes = "none seen", unknown
			unseen = true
		}
		g.Add(string(s.Kind), Figure(&s.Resident, s.Exact), Figure(&s.Swapped, s.Exact), cmp.Or(s.Owner, unknown),
			processes, holders, s.Name)
	}
	if len(segments) == 0 {
		fmt.Fprintln(&page, "No segments.")
	} else {
		g.Write(&page, l.Width)
	}
	if orphans > 0 {
		fmt.Fprintf(&page, "\nNobody holds %s in %s. Its owner can free one with rm or ipcrm.\n",
			size.Format(orphanedResident), Count(orphans, "orphan", "orphans"))
	}
	if unseen {
		fmt.Fprintln(&page, "\nWhere no holder is seen, there may be one that cannot be read from here.")
	}
	writeLegend(&page, report.Jobs)
	_, err := page.WriteTo(w)
	return err
}
