package progress

import (
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// Task is work that follows the end of an operation, such as the handler of an active message. Whoever runs the engine
// calls Run, with the lock held. Unlike a match.Waiter it may start operations. It must not wait, poll or release the lock.
type Task interface{ Run() }

// taskQueue is the engine's state for tasks.
type taskQueue struct {
	tasks    []Task
	tasksRun uint64
	// armedReturns is how many more waits arm the links as they return. See serveInBackground.
	armedReturns int
	// servingPolls is how many more polls include the networks even in a wait for a local peer, since requests come in runs.
	servingPolls int
}

// armedReturnsPerLateTask is enough for a rank that computes between its calls to stay armed for as long as requests come.
const armedReturnsPerLateTask = 64

// servingPollsPerTask lasts for several round trips on a network.
const servingPollsPerTask = 256

// Schedule makes the engine run a task before the lock is released.
func (e *Engine) Schedule(t Task) { e.tasks = append(e.tasks, t) }

// NoteWoken says that a task has made a goroutine runnable, so that whoever polls lets that goroutine run.
func (e *Engine) NoteWoken() { e.woke = true }

// runTasks runs the scheduled tasks, and those that they schedule.
func (e *Engine) runTasks() {
	for i := 0; i < len(e.tasks); i++ {
		e.tasks[i].Run()
		e.tasks[i] = nil
	}
	e.tasks = e.tasks[:0]
	e.tasksRun++
	e.servingPolls = servingPollsPerTask
}

// runTasksOutsidePoll is runTasks for operations that have ended by other means than a poll, such as a Close.
func (e *Engine) runTasksOutsidePoll() {
	e.runTasks()
	if e.Machine.HasBacklog() && !e.polling && !e.shutDown {
		e.transition(workPending)
	}
}

// mustStayArmed reports whether some goroutine or handler needs the next frame sooner than a tick would find it.
func (e *Engine) mustStayArmed() bool { return e.sleepers > 0 || e.armedReturns > 0 }

// serveInBackground is called by the background goroutine after it has run a task. Requests come in runs, so it polls
// for the next one as a waiting caller would, until a caller takes over. If no caller is in the library, the
// program is computing while requests come, so the next waits leave the links armed.
func (e *Engine) serveInBackground() {
	if !e.polling && e.sleepers == 0 && !e.woke {
		e.armedReturns = armedReturnsPerLateTask
	}
	e.polled = false
	wait := backoff.ForLinks(e.waitLimit(nil))
	for !e.polling && !e.polled && !e.woke && !e.mu.HasWaiters() && !e.shutDown && time.Until(e.nextHousekeeping) > 0 {
		if e.progress(everything) {
			wait = backoff.ForLinks(e.waitLimit(nil))
			continue
		}
		step := wait.Next(e.SharesCPU())
		if step == backoff.Sleep {
			return
		}
		e.Pause(step)
	}
}
