package transport

import "context"

// Exchange carries the few values that ranks need in order to find each other, through a launcher or any
// other channel that strangers cannot read. Open calls the two methods in turn, a few times, on every rank.
type Exchange interface {
	// Gather returns every rank's value, in order, on rank 0. What it returns elsewhere is ignored.
	Gather(ctx context.Context, value []byte) ([][]byte, error)
	// Broadcast returns rank 0's value on every rank.
	Broadcast(ctx context.Context, value []byte) ([]byte, error)
}

// InProcess returns an Exchange for each rank of a job whose ranks are goroutines of this process.
// Such ranks should also set Config.InProcess.
func InProcess(size int) []Exchange {
	up, down := make([]chan []byte, size), make([]chan []byte, size)
	exchanges := make([]Exchange, size)
	for rank := range exchanges {
		up[rank] = make(chan []byte, 1)
		down[rank] = make(chan []byte, 1)
		exchanges[rank] = &inProcess{rank, up, down}
	}
	return exchanges
}

// inProcess is an Exchange over Go channels. Each needs room for one value, since the calls of Gather and Broadcast alternate.
type inProcess struct {
	rank     int
	up, down []chan []byte
}

func (x *inProcess) Gather(ctx context.Context, value []byte) ([][]byte, error) {
	x.up[x.rank] <- value
	if x.rank != 0 {
		return nil, nil
	}
	values := make([][]byte, len(x.up))
	for rank, from := range x.up {
		value, err := receiveValue(ctx, from)
		if err != nil {
			return nil, err
		}
		values[rank] = value
	}
	return values, nil
}

func (x *inProcess) Broadcast(ctx context.Context, value []byte) ([]byte, error) {
	if x.rank == 0 {
		for _, to := range x.down {
			to <- value
		}
	}
	return receiveValue(ctx, x.down[x.rank])
}

func receiveValue(ctx context.Context, from <-chan []byte) ([]byte, error) {
	select {
	case value := <-from:
		return value, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
