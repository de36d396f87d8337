// Package live is shmtop's full-screen view: a list of jobs, their history, and the details of one job. It is a Bubble
// Tea program: model.go holds the state and Update, keys.go handles keys, and view.go renders the screen.
//
// It styles text with x/ansi, and must not import lipgloss or the bubbles that do. Under tmux, lipgloss runs "tmux
// info" as it is initialized, so every shmtop command would wait for a child process before it started.
package live

import (
	"context"
	"errors"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
)

// framesPerSecond is enough for keys to feel immediate. The renderer wakes this often after each change.
const framesPerSecond = 20

// Run shows the sampler's readings on the terminal until the user quits, a signal asks it to, or ctx ends.
// If the first reading fails, Run returns its error and leaves the terminal alone.
func Run(ctx context.Context, s *sampler.Sampler) error {
	sampling, stop := context.WithCancel(ctx)
	defer stop()
	readings := s.Run(sampling)
	first, ok := <-readings
	if !ok || first.Err != nil {
		return first.Err
	}
	view := newModel(s.Interval, time.Now)
	view.addReading(first)
	program := tea.NewProgram(view, tea.WithContext(ctx), tea.WithFPS(framesPerSecond))
	go func() {
		for reading := range readings {
			program.Send(reading)
			if reading.JobGone() {
				stop() // a later process with the same pid is not the job that was asked for
				return
			}
		}
	}()
	_, err := program.Run()
	if errors.Is(err, tea.ErrInterrupted) || ctx.Err() != nil {
		return nil
	}
	return err
}
