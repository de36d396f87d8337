package procfile

import (
	"bytes"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// The bits of [Stat.Flags].
const (
	FlagForked       = 0x00000040 // PF_FORKNOEXEC: the process has not called exec since its fork
	FlagKernelThread = 0x00200000 // PF_KTHREAD
)

// Stat is a part of /proc/PID/stat.
type Stat struct {
	Name                               string
	Parent, Group, Threads             int
	Flags, Started, Virtual, StackBase uint64
}

// ReadStat reads the stat file in a process's directory. It reports false if the process has gone.
func (b *Buffer) ReadStat(dir string) (Stat, bool) {
	text, _ := b.ReadFile(dir+"/stat", len(*b)) // empty if the process has gone
	// The name may hold spaces and brackets.
	open, shut := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	if open < 0 || shut < open {
		return Stat{}, false
	}
	var fields [29]uint64 // numbered as in proc(5)
	_, rest := CutField(text[shut:])
	for i := 3; i < len(fields); i++ {
		var field []byte
		field, rest = CutField(rest)
		fields[i] = LeadingNumber(field)
	}
	return Stat{
		Name: string(text[open+1 : shut]), Parent: int(fields[4]), Group: int(fields[5]), Threads: int(fields[20]),
		Flags: fields[9], Started: fields[22], Virtual: fields[23], StackBase: fields[28],
	}, true
}

// Status is a part of /proc/PID/status, in bytes.
type Status struct {
	// Name is the kernel's short name for the program, with any newline or backslash escaped.
	Name string
	// ThreadGroup is the pid of the process. It differs from the directory's number if that is a thread's id.
	UID, ThreadGroup                                 int
	Virtual, RSS, HighWater, Anonymous, Files, Shmem int64
	Hugetlb, PageTables, Swap                        int64
	// Asleep says that the process has only one thread, which is neither running (R) nor in an uninterruptible wait
	// (D).
	Asleep bool
}

// maxStatus is larger than a status file with the longest possible list of groups.
const maxStatus = 8 * size.MiB

// ReadStatus reads the status file in a process's directory.
func (b *Buffer) ReadStatus(dir string) (Status, error) {
	text, err := b.ReadFile(dir+"/status", maxStatus)
	var s Status
	for line := range bytes.Lines(text) {
		key, value, _ := bytes.Cut(line, []byte(":"))
		var field *int64
		switch string(key) {
		case "Name":
			s.Name = string(bytes.TrimSpace(value))
		case "Uid":
			s.UID = int(LeadingNumber(value))
		case "Tgid":
			s.ThreadGroup = int(LeadingNumber(value))
		case "State":
			s.Asleep = !bytes.ContainsAny(value, "RD")
		case "Threads":
			s.Asleep = s.Asleep && LeadingNumber(value) == 1
		case "VmSize":
			field = &s.Virtual
		case "VmRSS":
			field = &s.RSS
		case "VmHWM":
			field = &s.HighWater
		case "RssAnon":
			field = &s.Anonymous
		case "RssFile":
			field = &s.Files
		case "RssShmem":
			field = &s.Shmem
		case "HugetlbPages":
			field = &s.Hugetlb
		case "VmPTE", "VmPMD":
			field = &s.PageTables
		case "VmSwap":
			field = &s.Swap
		}
		if field != nil {
			*field += int64(LeadingNumber(value)) * size.KiB
		}
	}
	return s, err
}

// LeadingNumber returns the decimal number that follows any blanks, or 0.
func LeadingNumber(text []byte) (number uint64) {
	for _, c := range bytes.TrimLeft(text, " \t") {
		if c < '0' || c > '9' {
			break
		}
		number = number*10 + uint64(c-'0')
	}
	return number
}

// CutField splits a line at its first run of spaces.
func CutField(line []byte) (field, rest []byte) {
	field, rest, _ = bytes.Cut(line, []byte(" "))
	return field, bytes.TrimLeft(rest, " ")
}
