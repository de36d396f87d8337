package procfile

import (
	"time"

	"golang.org/x/sys/unix"
)

const clockTick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that Go supports

// StartTime converts a process's start, in clock ticks since boot, to the time of day.
func StartTime(ticks uint64) time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every Linux has this clock
	return time.Now().Add(time.Duration(ticks)*clockTick - time.Duration(uptime.Nano()))
}
