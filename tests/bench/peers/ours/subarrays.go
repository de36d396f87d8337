package main

import (
	"math"

	"github.com/onecopy-hpc/onecopy/comm"
)

// withColumn makes the message the second column of a matrix with three.
func (b *bench) withColumn() { b.withSubarray(1) }

// withBlock makes the message a block that is about square, in a matrix that is three times as wide.
func (b *bench) withBlock() { b.withSubarray(int(math.Sqrt(float64(b.bytes / 8)))) }

func (b *bench) withSubarray(columns int) {
	rows := (b.bytes/8 + columns - 1) / columns
	b.part = comm.Subarray{Shape: []int{rows, 3 * columns}, Start: []int{0, columns}, Size: []int{rows, columns}}
}

func (b *bench) withLockedColumn() {
	b.withColumn()
	b.withLockedFloats()
}

func (b *bench) withLockedBlock() {
	b.withBlock()
	b.withLockedFloats()
}

// matrix returns the array of b.part in a buffer.
func (b *bench) matrix(buffer []byte) []float64 {
	return floats(buffer)[:b.part.Shape[0]*b.part.Shape[1]]
}

func (b *bench) subarrayPingPong() {
	b.roundTrip(
		func(b *bench) { must(comm.SendSubarray(b.ctx, b.world, b.matrix(b.out), b.part, b.partner, 0)) },
		func(b *bench) { got(comm.RecvSubarray(b.ctx, b.world, b.matrix(b.in), b.part, b.partner, 0)) })
}

func (b *bench) subarrayPutFlush() {
	if b.leads {
		must(b.floatWindow.PutSubarray(b.ctx, b.matrix(b.out), b.part, b.partner, 0, b.part))
		must(b.floatWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) subarrayGet() {
	if b.leads {
		must(b.floatWindow.GetSubarray(b.ctx, b.matrix(b.in), b.part, b.partner, 0, b.part))
	}
}
