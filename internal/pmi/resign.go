package pmi

import (
	"context"
	"time"
)

// PMI has no request for failing without ending the job, so a resignation is a get of this key.
// Other launchers answer that it is absent.
const resignationKey = "onecopy-resigns"

// resignPatience keeps a launcher that is busy or stopped from holding the rank up.
const resignPatience = 100 * time.Millisecond

// Resign is Close for a rank whose peers are about to fail because of it. It first lets the launcher take note,
// so that this rank is known to be the cause.
func (c *Client) Resign() {
	ctx, cancel := context.WithTimeout(context.Background(), resignPatience)
	defer cancel()
	_, _ = c.Get(ctx, resignationKey)
	_ = c.Close()
}

// IsResignation reports whether a request comes from Client.Resign.
func IsResignation(line string) bool { return parse(line)["key"] == resignationKey }
