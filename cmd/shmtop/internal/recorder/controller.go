package recorder

import (
	"context"
	"errors"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

const (
	// maxQuestions bounds the jobs that wait for a controller that is down.
	maxQuestions = 4096
	// After a request that got no answer, the whole node pauses for a time that doubles from firstRetry to maxRetry. A job is
	// given up after maxAttempts such requests.
	firstRetry, maxRetry = 5 * time.Second, 5 * time.Minute
	maxAttempts          = 8
	// siteLifetime is how long the controller's configuration is trusted.
	siteLifetime = time.Hour
)

// question asks for the details of a run's job. Only the recorder's main goroutine may use run.
type question struct {
	run      *run
	number   string
	attempts int
}

// answer is what the controller said. details is nil if it does not know the job.
type answer struct {
	run     *run
	site    slurm.Site
	details *slurm.Details
}

// controller asks Slurm's controller about jobs, one at a time.
type controller struct {
	questions   chan question
	readSite    func(context.Context) (slurm.Site, error)
	readDetails func(context.Context, string) (slurm.Details, error)
	log         func(string, ...any)

	site       slurm.Site
	siteReadAt time.Time
}

func newController(log func(string, ...any)) *controller {
	return &controller{questions: make(chan question, maxQuestions), readSite: slurm.ReadSite, readDetails: slurm.ReadDetails, log: log}
}

// ask queues a question, or drops it if the queue is full.
func (c *controller) ask(q question) {
	select {
	case c.questions <- q:
	default:
	}
}

// run answers questions until ctx is done.
func (c *controller) run(ctx context.Context, deliver func(answer)) {
	for pause := firstRetry; ; {
		var q question
		select {
		case q = <-c.questions:
		case <-ctx.Done():
			return
		}
		a, err := c.answer(ctx, q)
		if err == nil {
			deliver(a)
			pause = firstRetry
			continue
		}
		if ctx.Err() != nil {
			return
		}
		c.log("asking the controller about job %s: %v; the next request is in %v", q.number, err, pause)
		q.attempts++
		if q.attempts < maxAttempts {
			c.ask(q)
		}
		backoff.Pause(ctx, pause)
		pause = min(2*pause, maxRetry)
	}
}

func (c *controller) answer(ctx context.Context, q question) (answer, error) {
	if time.Since(c.siteReadAt) > siteLifetime {
		site, err := c.readSite(ctx)
		if err != nil {
			return answer{}, err
		}
		c.site, c.siteReadAt = site, time.Now()
	}
	details, err := c.readDetails(ctx, q.number)
	if errors.Is(err, slurm.ErrUnknownJob) {
		return answer{run: q.run, site: c.site}, nil
	}
	return answer{q.run, c.site, &details}, err
}
