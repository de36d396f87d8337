package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/codec"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// A collective on values takes two steps. In the first, every rank learns each sender's valueHead. The second moves the
// messages that did not fit in their heads. Whether it takes place depends only on the heads, so all ranks agree on that.

// valueHead announces a rank's message.
type valueHead struct {
	size    uint32
	root    int32
	refused uint32                          // 1 if the rank could not encode its value. The message then holds the ValueError
	prefix  [max(116, codec.MaxHeader)]byte // makes a head of 128 bytes
}

// everyRank is the root in the heads of AllgatherValues, and noSuchRank that for any root which is out of range.
const everyRank, noSuchRank = -1, -2

func (h *valueHead) holdsMessage() bool { return int(h.size) <= len(h.prefix) }
func (h *valueHead) held() []byte       { return h.prefix[:min(int(h.size), len(h.prefix))] }

// announce encodes a value, or else the reason why that fails.
func announce[T any](v *T, head *valueHead) *codec.Buffer {
	message, err := codec.Encode(v)
	if refusal, refused := errors.AsType[*ValueError](err); refused {
		head.refused = 1
		message, _ = codec.Encode(refusal) // a few strings can always be encoded
	}
	head.size = uint32(len(message.Bytes))
	copy(head.prefix[:], message.Bytes)
	return message
}

// The names of the calls, as errors and the rank's status page show them.
var bcastValue, gatherValues, allgatherValues = "BcastValue", "GatherValues", "AllgatherValues"

// composite runs the steps of a call, and puts its name before an error.
func (c *Comm) composite(name *string, steps func() error) error {
	err := c.checkCaller()
	if err == nil {
		err = c.collectives.BeginComposite(name)
	}
	if err == nil {
		defer c.collectives.EndComposite()
		err = steps()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", *name, err)
	}
	return nil
}

// BcastValue returns a copy of the root's v, as SendValue makes it, and on the root v itself. Elsewhere v is ignored.
// If the root's value cannot travel, every rank gets the *ValueError. A rank with another T than the root's gets a
// *ValueTypeError. After either, the communicator stays usable.
func BcastValue[T any](ctx context.Context, c *Comm, v T, root int) (T, error) {
	var result T
	err := c.composite(&bcastValue, func() error {
		var head [1]valueHead
		var own *codec.Buffer
		if c.Rank() == root {
			own = announce(&v, &head[0])
			defer own.Release()
		}
		if err := c.collectives.Bcast(ctx, elem.Value, elem.Bytes(head[:]), root); err != nil {
			return err
		}
		return bcastMessage[T](ctx, c, &head[0], own, root, func(message []byte) error {
			if c.Rank() != root {
				return codec.Decode(message, root, &result)
			}
			result = v
			return nil
		})
	})
	return result, err
}

// bcastMessage gives every rank the message that the root has announced, and calls use for it unless it holds a refusal.
func bcastMessage[T any](ctx context.Context, c *Comm, head *valueHead, own *codec.Buffer, root int, use func(message []byte) error) error {
	message := head.held()
	if !head.holdsMessage() {
		if head.size > codec.MaxSize {
			return oversizeError[T](root, int(head.size))
		}
		whole := own
		if c.Rank() != root {
			whole = codec.NewBuffer(int(head.size))
			defer whole.Release()
		}
		message = whole.Bytes
		if err := c.collectives.Bcast(ctx, elem.Value, message, root); err != nil {
			return err
		}
	}
	if head.refused == 0 {
		return use(message)
	}
	refusal := new(ValueError)
	if err := codec.Decode(message, root, refusal); err != nil {
		return err
	}
	return fmt.Errorf("rank %d: %w", root, refusal)
}

// GatherValues returns on the root the values of all ranks, in rank order, and elsewhere nil. The root's entry is v itself,
// and the others are copies, as SendValue makes them. If some rank's value cannot travel, every rank gets the
// *ValueError of the lowest such rank. If the ranks' types differ, every rank gets a *ValueTypeError. After either, the
// communicator stays usable.
func GatherValues[T any](ctx context.Context, c *Comm, v T, root int) (values []T, err error) {
	err = c.composite(&gatherValues, func() (err error) {
		if root < 0 || root >= c.Size() {
			_, err = gather(ctx, c, &v, noSuchRank)
			return cmp.Or(err, fmt.Errorf("there is no rank %d to be the root: the ranks are 0 to %d", root, c.Size()-1))
		}
		values, err = gather(ctx, c, &v, root)
		return err
	})
	return values, err
}

// AllgatherValues is GatherValues with every rank as a root.
func AllgatherValues[T any](ctx context.Context, c *Comm, v T) (values []T, err error) {
	err = c.composite(&allgatherValues, func() (err error) {
		values, err = gather(ctx, c, &v, everyRank)
		return err
	})
	return values, err
}

func gather[T any](ctx context.Context, c *Comm, v *T, root int) ([]T, error) {
	heads := make([]valueHead, c.Size())
	ownHead := heads[c.Rank():][:1]
	ownHead[0].root = int32(root)
	own := announce(v, &ownHead[0])
	defer own.Release()
	if err := c.collectives.Allgather(ctx, elem.Value, elem.Bytes(ownHead), elem.Bytes(heads)); err != nil {
		return nil, err
	}
	if err := checkHeads[T](ctx, c, heads, own); err != nil || root == noSuchRank {
		return nil, err
	}
	long, err := gatherLongMessages(ctx, c, heads, own, root)
	defer long.Release()
	if err != nil || root != everyRank && root != c.Rank() {
		return nil, err
	}
	values, rest := make([]T, len(heads)), long.Bytes
	for rank := range heads {
		message := heads[rank].held()
		if !heads[rank].holdsMessage() {
			message, rest = rest[:heads[rank].size], rest[heads[rank].size:]
		}
		if rank == c.Rank() {
			values[rank] = *v
		} else if err := codec.Decode(message, rank, &values[rank]); err != nil {
			return nil, fmt.Errorf("rank %d: %w", rank, err)
		}
	}
	return values, nil
}

// checkHeads returns an error on every rank or on none.
func checkHeads[T any](ctx context.Context, c *Comm, heads []valueHead, own *codec.Buffer) error {
	for rank := range heads {
		switch head := &heads[rank]; {
		case head.root != heads[0].root:
			return fmt.Errorf("%w: ranks 0 and %d gave different roots, or called different collectives", ErrMismatch, rank)
		case head.size > codec.MaxSize:
			return oversizeError[T](rank, int(head.size))
		case head.refused != 0:
			return bcastMessage[T](ctx, c, head, own, rank, nil)
		}
	}
	for rank := range heads {
		if err := codec.CheckType[T](heads[rank].held(), rank); err != nil {
			return err
		}
	}
	return nil
}

// gatherLongMessages returns, on a root, the messages that did not fit in their heads, one after the other.
func gatherLongMessages(ctx context.Context, c *Comm, heads []valueHead, own *codec.Buffer, root int) (*codec.Buffer, error) {
	counts, total := make([]int, len(heads)), 0
	for rank := range heads {
		if !heads[rank].holdsMessage() {
			counts[rank] = int(heads[rank].size)
			total += counts[rank]
		}
	}
	send := own.Bytes[:counts[c.Rank()]]
	switch {
	case total == 0:
		return codec.NewBuffer(0), nil
	case root == everyRank:
		all := codec.NewBuffer(total)
		return all, c.collectives.Allgatherv(ctx, elem.Value, send, all.Bytes, counts)
	case root != c.Rank():
		total = 0
	}
	all := codec.NewBuffer(total)
	return all, c.collectives.Gatherv(ctx, elem.Value, send, all.Bytes, counts, root)
}
