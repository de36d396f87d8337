package rma

import (
	"context"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// PutSubarray is Put from the block srcPart of the array in src, to the block targetPart of an array that starts at offset
// in the target's part. The two blocks need the same number of elements, and are both taken in row-major order.
//
// The zero Subarray stands for consecutive elements: all of src, or as many as needed from offset on.
// The data is never copied whole, and the two blocks may overlap.
func (w *Window[T]) PutSubarray(ctx context.Context, src []T, srcPart comm.Subarray, target, offset int, targetPart comm.Subarray) error {
	var a subarrayAccess
	a.buffer, a.offset = elem.Bytes(src), offset*w.elemSize
	if err := a.describe(len(src), &srcPart, &targetPart, w.elemSize); err != nil {
		return fmt.Errorf("PutSubarray: %w", err)
	}
	t, err := w.begin("PutSubarray", target, offset, a.target.ArrayLen(), true)
	if t == nil {
		return err
	}
	switch {
	case !t.direct:
		a.raceAccess(t, race.WriteBuffer)
		err = w.sendPutSubarray(ctx, t, &a)
	case a.isContiguous():
		move(a.target.Span(t.memory[a.offset:]), a.origin.Span(a.buffer))
	default:
		strided.Copy(t.memory[a.offset:], &a.target, a.buffer, &a.origin)
	}
	w.endCall()
	return err
}

// GetSubarray is Get into the block dstPart of the array in dst. The arguments mean the same as for PutSubarray.
func (w *Window[T]) GetSubarray(ctx context.Context, dst []T, dstPart comm.Subarray, target, offset int, targetPart comm.Subarray) error {
	if mappings.IsReadOnly(elem.Bytes(dst)) {
		return mappings.ErrReadOnly
	}
	var a subarrayAccess
	a.buffer, a.offset = elem.Bytes(dst), offset*w.elemSize
	if err := a.describe(len(dst), &dstPart, &targetPart, w.elemSize); err != nil {
		return fmt.Errorf("GetSubarray: %w", err)
	}
	t, err := w.begin("GetSubarray", target, offset, a.target.ArrayLen(), false)
	if t == nil {
		return err
	}
	switch {
	case !t.direct:
		a.raceAccess(t, race.ReadBuffer)
		err = w.sendGetSubarray(ctx, t, &a)
	case a.isContiguous():
		move(a.origin.Span(a.buffer), a.target.Span(t.memory[a.offset:]))
	default:
		strided.Copy(a.buffer, &a.origin, t.memory[a.offset:], &a.target)
	}
	w.endCall()
	return err
}

// subarrayAccess is the two sides of a PutSubarray or GetSubarray.
type subarrayAccess struct {
	buffer         []byte // the origin's array
	offset         int    // where the target's array starts in its part, in bytes
	origin, target strided.Layout
}

// describe checks the arguments of a call, except for the target's range, and fills in the layouts. The origin's array has length elements.
func (a *subarrayAccess) describe(length int, originPart, targetPart *comm.Subarray, elemSize int) error {
	if isZero(originPart) {
		a.origin.InitWhole(length, elemSize)
	} else if err := a.origin.InitWithin((*strided.Subarray)(originPart), length, elemSize); err != nil {
		return fmt.Errorf("the origin's %w", err)
	}
	if isZero(targetPart) {
		a.target.InitWhole(a.origin.Size()/elemSize, elemSize)
	} else if err := a.target.Init((*strided.Subarray)(targetPart), elemSize); err != nil {
		return fmt.Errorf("the target's %w", err)
	}
	if a.origin.Size() != a.target.Size() {
		return fmt.Errorf("the origin's block has %d elements, and the target's has %d", a.origin.Size()/elemSize, a.target.Size()/elemSize)
	}
	return nil
}

func isZero(part *comm.Subarray) bool { return len(part.Shape)+len(part.Start)+len(part.Size) == 0 }

func (a *subarrayAccess) isContiguous() bool {
	return a.origin.IsContiguous() && a.target.IsContiguous()
}

// raceAccess is raceState.raceAccess for each run of the target's subarray.
func (a *subarrayAccess) raceAccess(t *targetState, report func([]byte)) {
	if !race.Enabled {
		return
	}
	if memory := t.part.Memory(); memory != nil {
		a.target.ForEachRun(memory[a.offset:], a.target.Size(), report)
	}
}

// sendPutSubarray packs one request after another. Each has the target's layout, so the server keeps nothing between them.
func (w *window) sendPutSubarray(ctx context.Context, t *targetState, a *subarrayAccess) error {
	if a.isContiguous() {
		return w.sendPut(ctx, t, a.offset+a.target.First(), a.origin.Span(a.buffer))
	}
	m, _ := messages.Get().(*message)
	defer messages.Put(m)
	start := len(a.target.Append(m.bytes()[:headerSize]))
	for position := 0; position < a.origin.Size(); {
		n := min(len(m.bytes())-start, a.origin.Size()-position)
		*m.header() = header{Call: callPutSubarray, Offset: int64(a.offset), Count: int64(position)}
		a.origin.Pack(m.bytes()[start:][:n], a.buffer, position)
		err := w.runStep(ctx, t, position > 0, func(ctx context.Context) error { return w.sendMessage(ctx, t, m, start+n) })
		if err != nil {
			return err
		}
		t.sent.Add(1)
		position += n
	}
	return nil
}

// sendGetSubarray asks for the target's subarray, which comes as one message.
func (w *window) sendGetSubarray(ctx context.Context, t *targetState, a *subarrayAccess) error {
	if a.target.Size() == 0 {
		return nil
	}
	h := header{Call: callGetSubarray, Reply: w.nextReplyTag(callGetSubarray), Offset: int64(a.offset)}
	if err := w.send(ctx, t, h, a.target.Append(make([]byte, 0, 128))); err != nil {
		return err
	}
	return w.awaitData(ctx, t, h, a.buffer, &a.origin)
}

// accessSubarray is the server's access for a callPutSubarray or callGetSubarray.
func (s *server) accessSubarray(origin int, h *header, payload []byte) {
	if h.Offset < 0 || h.Offset > int64(len(s.own.memory)) || s.own.readOnly && h.updates() {
		s.refuse(origin, h)
		return
	}
	array := s.own.memory[h.Offset:]
	layout, data, ok := strided.Decode(payload, len(array))
	switch {
	case !ok || h.Count < 0 || h.Count > int64(layout.Size()-len(data)):
		s.refuse(origin, h)
	case h.Call == callPutSubarray:
		layout.Unpack(array, data, int(h.Count))
	case h.Reply > 0:
		s.trackReply(s.group.HandlerSendSubarray(s.channel, bytesOf(array), layout, origin, int(h.Reply)), replySource{reader: origin})
	}
}
