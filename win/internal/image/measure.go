package image

import (
	"context"
	"reflect"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// InPlace is the start of an image, which the builder has filled itself.
type InPlace struct {
	Bytes int
	// Mappings are the places at which this process sees those bytes. Each starts at the image's first byte.
	Mappings [][]byte
}

// offsetOf returns the offset of an address in the image. It reports false if the address is in none of the mappings.
func (p *InPlace) offsetOf(address uintptr) (offset uintptr, found bool) {
	for _, mapping := range p.Mappings {
		if offset := address - elem.Address(mapping); offset < uintptr(len(mapping)) {
			return offset, true
		}
	}
	return 0, false
}

// Copier has measured a value, and can copy it. The value must not change in between.
type Copier struct {
	header  Header
	root    reflect.Value // keeps the value alive, since all other references to it here are integers
	inPlace InPlace
	marks   chunkTable
	// pending holds the marked objects whose pointers have yet to be followed. Recursion would overflow the stack on a long list.
	pending []objects
	// monotonicTimes are the addresses of the times that have a reading of the monotonic clock, which is valid only in this process.
	monotonicTimes []uintptr
}

// objects are consecutive values of one type.
type objects struct {
	address uintptr
	count   uintptr
	info    *typeInfo
}

// Measure finds all that the value at root reaches. Root is a pointer, and not nil.
func Measure(ctx context.Context, root reflect.Value, inPlace InPlace) (*Copier, error) {
	info, err := infoOf(root.Type().Elem())
	if err != nil {
		return nil, err
	}
	c := &Copier{root: root, inPlace: inPlace, marks: chunkTable{slots: make([]*chunk, 16)}}
	c.reach(objects{root.Pointer(), 1, info})
	if err := c.scanPending(ctx); err != nil {
		return nil, err
	}
	ends := c.marks.place((inPlace.Bytes + wordBytes - 1) / wordBytes)
	c.header = Header{
		Root:          int64(c.offsetOf(root.Pointer())),
		PointersStart: int64(ends[plain]) * wordBytes,
		PointersEnd:   int64(ends[withPointers]) * wordBytes,
	}
	return c, nil
}

// Bytes returns the size that the image will have.
func (c *Copier) Bytes() int { return c.header.Bytes() }

// scanPending goes depth first, a few objects at a time, so that a long slice does not put all its children on the stack at once.
func (c *Copier) scanPending(ctx context.Context) error {
	const objectsPerStep, stepsPerContextCheck = 64, 4096
	for step := 0; len(c.pending) > 0; step++ {
		if step%stepsPerContextCheck == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		top := &c.pending[len(c.pending)-1]
		next := objects{top.address, min(top.count, objectsPerStep), top.info}
		top.address += next.count * next.info.bytes
		top.count -= next.count
		if top.count == 0 {
			c.pending = c.pending[:len(c.pending)-1]
		}
		c.scan(next)
	}
	return nil
}

// reach marks objects that something points to. Those that have pointers, and were not marked before, become pending.
func (c *Copier) reach(o objects) {
	if !o.info.hasPointers {
		c.reachPlain(o.address, o.count*o.info.bytes)
		return
	}
	for start, end := o.address, o.address+o.count*o.info.bytes; start < end; {
		newStart, newEnd := c.marks.mark(withPointers, start, end)
		if newStart == newEnd {
			return
		}
		part := o
		if o.count > 1 {
			first, last := (newStart-o.address)/o.info.bytes, (newEnd-1-o.address)/o.info.bytes
			part = objects{o.address + first*o.info.bytes, last - first + 1, o.info}
		}
		c.pending = append(c.pending, part)
		start = newEnd
	}
}

func (c *Copier) reachPlain(address, bytes uintptr) {
	if _, found := c.inPlace.offsetOf(address); found {
		return
	}
	for start, end := address, address+bytes; start < end; {
		newStart, newEnd := c.marks.mark(plain, start, end)
		if newStart == newEnd {
			return
		}
		start = newEnd
	}
}

// scan records where objects have their pointers, and follows those.
func (c *Copier) scan(o objects) {
	for i := range o.count {
		for j := range o.info.fields {
			f := &o.info.fields[j]
			switch at := o.address + i*o.info.bytes + f.offset; {
			case f.kind == arrayField:
				c.pending = append(c.pending, objects{at, uintptr(f.length), f.elem})
			case f.kind == timeField:
				if t := *timeAt(at); t != t.Round(0) { // Equal would ignore the monotonic reading
					c.monotonicTimes = append(c.monotonicTimes, at)
				}
			case wordAt(at) != 0:
				c.follow(at, f)
			}
		}
	}
}

// follow handles the string, pointer or slice at an address. A string's length follows its pointer, and a slice's capacity follows that.
func (c *Copier) follow(at uintptr, f *field) {
	c.marks.at(at).pointers.set(at)
	switch f.kind {
	case stringField:
		c.reachPlain(wordAt(at), wordAt(at+wordBytes))
	case pointerField:
		c.reach(objects{wordAt(at), 1, f.elem})
	default:
		capacity := at + 2*wordBytes
		c.marks.at(capacity).capacities.set(capacity)
		c.reach(objects{wordAt(at), wordAt(at + wordBytes), f.elem})
	}
}

// offsetOf returns the offset in the image of what a pointer points to. If that has no size, as with an empty slice, it was
// not marked, and any address in the image will do.
func (c *Copier) offsetOf(pointer uintptr) uintptr {
	offset, marked := c.marks.offsetOf(pointer)
	if !marked {
		offset, _ = c.inPlace.offsetOf(pointer)
	}
	return offset
}
