package run

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// probePatience is how long probes may take to begin, and to answer once the command has ended.
const probePatience = 30 * time.Second

// probes is a step of the job, with one Probe on each of some nodes.
type probes struct {
	srun  *os.Process
	input io.WriteCloser
	done  chan struct{} // closed once srun has ended

	mutex     sync.Mutex
	begun     map[string]bool
	results   map[string]*Result
	complaint string // the first line that was no bulletin
}

// startProbes returns when the probes are measuring, or have failed. Hear gets their notices.
func startProbes(job string, nodes []string, told orders, hear func(bulletin)) *probes {
	p := &probes{done: make(chan struct{}), begun: map[string]bool{}, results: map[string]*Result{}}
	output, err := p.start(job, nodes)
	if err != nil {
		p.complaint = err.Error()
		close(p.done)
		return p
	}
	_ = json.NewEncoder(p.input).Encode(told) // if srun has failed, its output says why
	allBegun := make(chan struct{})
	go func() {
		defer close(p.done)
		defer output.Close()
		announce := sync.OnceFunc(func() { close(allBegun) })
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if p.take(lines.Bytes(), hear) == len(nodes) {
				announce()
			}
		}
	}()
	select {
	case <-allBegun:
	case <-p.done:
	case <-time.After(probePatience): // probes that begin later would miss some of the work
		p.abandon("srun started no probe within " + probePatience.String())
	}
	return p
}

func (p *probes) start(job string, nodes []string) (output io.ReadCloser, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	count := strconv.Itoa(len(nodes))
	// The step must take nothing that the job's own steps could be kept waiting for.
	srun := slurm.Command(context.Background(), "srun", "--jobid="+job, "--job-name=shmtop", "--quiet",
		"--nodelist="+strings.Join(nodes, ","), "--nodes="+count, "--ntasks="+count, "--ntasks-per-node=1",
		"--overlap", "--mem=0", "--gres=none", "--cpu-bind=none", "--mpi=none", "--chdir=/",
		"--kill-on-bad-exit=0", "--wait=0", self, ProbeCommand)
	srun.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the command
	if p.input, err = srun.StdinPipe(); err != nil {
		return nil, err
	}
	if output, err = srun.StdoutPipe(); err != nil {
		return nil, err
	}
	srun.Stderr = srun.Stdout
	err = srun.Start()
	p.srun = srun.Process // reaped with our other children
	return output, err
}

// take handles a line of srun's output, and returns how many probes have begun.
func (p *probes) take(line []byte, hear func(bulletin)) int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var news bulletin
	switch {
	case json.Unmarshal(line, &news) != nil || news.Node == "":
		p.complaint = cmp.Or(p.complaint, string(line))
	case news.Result != nil:
		news.Result.basis = news.Basis
		p.results[news.Node] = news.Result
	case news.Notice != "":
		hear(news)
	default:
		p.begun[news.Node] = true
	}
	return len(p.begun)
}

func (p *probes) abandon(why string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.complaint = cmp.Or(p.complaint, why)
	_ = p.srun.Signal(unix.SIGTERM) // fails only if it has ended
}

// close tells the probes that the command has ended.
func (p *probes) close(end ending) {
	if p.srun != nil {
		_ = json.NewEncoder(p.input).Encode(closing{end.status, end.awaitStep}) // a lost probe shows by its silence
		_ = p.input.Close()
	}
}

// collect waits for the results, and says why any is missing. A patience of 0 has no end.
func (p *probes) collect(patience time.Duration) (results map[string]*Result, whyMissing string) {
	var late <-chan time.Time
	if patience > 0 {
		late = time.After(patience)
	}
	select {
	case <-p.done:
	case <-late:
		p.abandon("its probe did not answer")
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	results, p.results = p.results, map[string]*Result{}
	return results, cmp.Or(p.complaint, "its probe ended early")
}
