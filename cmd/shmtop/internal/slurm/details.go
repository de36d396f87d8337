package slurm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Details is what the controller knows of a job. A field is empty if the job's name or comment imitates it.
type Details struct {
	// ID is the job's number, or 4_5 for a task of an array, or 4+1 for a component.
	ID, Name string
	// UID is -1 if it is not known.
	UID                             int
	User, Account, Partition, Nodes string
	Submitted                       time.Time
	Restarts                        int
	// Allocations are by node. There are none for a job that is pending again.
	Allocations map[string]Allocation
}

var (
	// The job's name is the last field of the first line, so its owner cannot change the fields before it.
	detailsHeader = regexp.MustCompile(`^JobId=(\d+) (?:ArrayJobId=(\d+) ArrayTaskId=(\d+) |HetJobId=(\d+) HetJobOffset=(\d+) )?` +
		`.*?JobName=(.*)`)
	userField      = regexp.MustCompile(`(?m)^ +UserId=(\S*)\(\d+\) GroupId=`)
	uidField       = regexp.MustCompile(`(?m)^ +UserId=\S*\((\d+)\) GroupId=`)
	accountField   = regexp.MustCompile(`(?m)^ +Priority=.*? Account=(.*?) QOS=`)
	restartsField  = regexp.MustCompile(`(?m)^ +Requeue=\d+ Restarts=(\d+)`)
	submittedField = regexp.MustCompile(`(?m)^ +SubmitTime=(\S+)`)
	partitionField = regexp.MustCompile(`(?m)^ +Partition=(\S+)`)
	nodesField     = regexp.MustCompile(`(?m)^ +NodeList=(\S+)`)
)

// ErrUnknownJob is returned, wrapped, for a job that the controller has forgotten or hides.
var ErrUnknownJob = errors.New("the controller does not show the job")

// ReadDetails asks the controller about a job, in one request. job is the job's own number.
func ReadDetails(ctx context.Context, job string) (Details, error) {
	text, err := call{env: []string{unixTimeFormat}}.output(ctx, "scontrol", "--details", "show", "job", job)
	if err != nil && strings.Contains(err.Error(), "Invalid job id") {
		return Details{}, fmt.Errorf("job %s: %w", job, ErrUnknownJob)
	}
	if err != nil {
		return Details{}, err
	}
	return parseDetails(text, job)
}

func parseDetails(text, job string) (Details, error) {
	// Only the number of an array or of a heterogeneous job lists several jobs. In any other, a second header is forged.
	if first := detailsHeader.FindStringSubmatch(text); first != nil && (first[2] == job || first[4] == job || first[1] != job) {
		text = "JobId=" + ownRecord(text, job, len(recordStart.FindAllStringIndex(text, -1)))
	}
	header := detailsHeader.FindStringSubmatch(text)
	if header == nil || header[1] != job {
		return Details{}, fmt.Errorf("job %s: %w", job, ErrUnknownJob)
	}
	d := Details{
		ID: job, Name: header[6], UID: -1, User: agreed(userField, text), Account: agreed(accountField, text),
		Partition: agreed(partitionField, text), Nodes: agreed(nodesField, text), Allocations: parseAllocations(text),
	}
	switch {
	case header[2] != "":
		d.ID = header[2] + "_" + header[3]
	case header[4] != "":
		d.ID = header[4] + "+" + header[5]
	}
	if uid, err := strconv.Atoi(agreed(uidField, text)); err == nil {
		d.UID = uid
	}
	d.Restarts, _ = strconv.Atoi(agreed(restartsField, text)) // 0 if it is not known
	d.Submitted = unixTime(agreed(submittedField, text))
	return d, nil
}

// agreed returns the value of a field. A name or comment with newlines can add a line but cannot remove Slurm's own, so
// the value is empty unless all lines that match agree.
func agreed(field *regexp.Regexp, text string) (value string) {
	for i, match := range field.FindAllStringSubmatch(text, -1) {
		if i > 0 && match[1] != value {
			return ""
		}
		value = match[1]
	}
	return unlessNull(strings.TrimSpace(value))
}
