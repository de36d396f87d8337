// Package passwd looks up users, including those of a directory service such as LDAP. Without cgo, os/user reads only
// /etc/passwd, so this package runs getent for the other users.
package passwd

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"
)

// ErrNoUser is returned, wrapped, for a name that has no account.
var ErrNoUser = errors.New("no such user")

const (
	// A report can do without names, so it waits only namesTimeout for getent. After a timeout, getent is not run for
	// retryDelay. A lookup by name cannot do without the answer, and waits uidTimeout.
	namesTimeout = 2 * time.Second
	retryDelay   = time.Minute
	uidTimeout   = 20 * time.Second
)

// Cache remembers the names of uids, and which uids have none. The zero value is ready to use. One goroutine may use it
// at a time.
type Cache struct {
	names map[int]string // "" if /etc/passwd has none
	asked map[int]bool   // getent has answered
	retry time.Time
}

// Local returns the names of the uids from /etc/passwd and from earlier answers of getent. It never runs getent. A uid
// without a name maps to "".
func (c *Cache) Local(uids []int) map[int]string {
	if c.names == nil {
		c.names, c.asked = map[int]string{}, map[int]bool{}
	}
	names := map[int]string{}
	for _, uid := range uids {
		if _, read := c.names[uid]; !read {
			c.names[uid] = localName(uid)
		}
		names[uid] = c.names[uid]
	}
	return names
}

func localName(uid int) string {
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return ""
	}
	return account.Username
}

// Names is like Local, but also runs getent, once, for all the uids that are new and are not in /etc/passwd.
func (c *Cache) Names(uids []int) map[int]string {
	names := c.Local(uids)
	var keys []string
	for uid, name := range names {
		if name == "" && !c.asked[uid] {
			keys = append(keys, strconv.Itoa(uid))
		}
	}
	if len(keys) == 0 || time.Now().Before(c.retry) {
		return names
	}
	found, err := getent(namesTimeout, keys...)
	if err != nil {
		c.retry = time.Now().Add(retryDelay)
		return names
	}
	for uid, name := range names {
		if name == "" {
			names[uid], c.names[uid] = found[uid], found[uid]
			c.asked[uid] = true
		}
	}
	return names
}

// UID returns the uid of the account with a name or a number.
func UID(name string) (int, error) {
	if account, err := user.Lookup(name); err == nil {
		return strconv.Atoi(account.Uid)
	}
	uid, err := strconv.Atoi(name)
	if err == nil && localName(uid) != "" {
		return uid, nil
	}
	if name != "" && !strings.HasPrefix(name, "-") { // getent would take a leading dash for an option
		found, err := getent(uidTimeout, name)
		if err != nil {
			return 0, fmt.Errorf("user %q: %w", name, err)
		}
		for uid := range found {
			return uid, nil
		}
	}
	return 0, fmt.Errorf("user %q: %w", name, ErrNoUser)
}

// getent looks up user names or uids, and returns the names that it finds, by uid. It fails only on a timeout.
func getent(timeout time.Duration, keys ...string) (map[int]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	command := exec.CommandContext(ctx, "getent", append([]string{"passwd"}, keys...)...)
	command.WaitDelay = 100 * time.Millisecond // a wrapper's child may hold the pipe open
	// The exit status is ignored. A failure means only that some key has no account, or that getent is not installed,
	// in which case there is no directory service either.
	output, _ := command.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("getent gave no answer in %v", timeout)
	}
	names := map[int]string{}
	for line := range strings.Lines(string(output)) {
		fields := strings.Split(line, ":")
		if len(fields) < 3 {
			continue
		}
		if uid, err := strconv.Atoi(fields[2]); err == nil {
			names[uid] = fields[0]
		}
	}
	return names, nil
}
