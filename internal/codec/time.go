package codec

import (
	"reflect"
	"time"
)

// The number that a *time.Location begins with. Programs compare UTC and Local by their addresses.
const (
	utcLocation = iota
	localLocation
	otherLocation // a pointer follows, so the receiver needs no database of time zones
)

// cachedZoneType is the target of the pointer by which a time.Location caches one of its zones, or nil. That is an
// interior pointer, but its target is only ever read.
var cachedZoneType = func() reflect.Type {
	for f := range reflect.TypeFor[time.Location]().Fields() {
		if f.Type.Kind() == reflect.Pointer {
			return f.Type.Elem()
		}
	}
	return nil
}()

// time leaves out the reading of the monotonic clock, which means nothing in another process. A local time is followed by
// its zone, since the receiver's Local may be another.
func (e *encoder) time(l *layout, a address) *failure {
	t := *at[time.Time](a)
	e.writeNumber(uint64(t.Unix()))
	e.writeNumber(uint64(t.Nanosecond()))
	location := t.Location()
	failed := e.location(l.elem, location)
	if location == time.Local {
		name, offset := t.Zone()
		e.writeString(name)
		e.writeNumber(uint64(uint32(offset)))
	}
	return failed
}

func (d *decoder) time(l *layout, a address) *failure {
	seconds, nanoseconds := d.readNumber(), d.readNumber()
	location, failed := d.location(l.elem)
	if failed != nil {
		return failed
	}
	if location == nil {
		return damage(l.goType)
	}
	t := time.Unix(int64(seconds), int64(nanoseconds)).In(location)
	if location == time.Local {
		name, offset := d.read(d.readNumber()), int(int32(d.readNumber()))
		if ownName, ownOffset := t.Zone(); ownName != string(name) || ownOffset != offset {
			t = t.In(time.FixedZone(string(name), offset))
		}
	}
	*at[time.Time](a) = t
	return nil
}

func (e *encoder) location(l *layout, location *time.Location) *failure {
	switch location {
	case time.UTC:
		e.writeNumber(utcLocation)
	case time.Local:
		e.writeNumber(localLocation)
	default:
		e.writeNumber(otherLocation)
		return e.pointer(l, addressOf(location))
	}
	return nil
}

func (d *decoder) location(l *layout) (*time.Location, *failure) {
	switch d.readNumber() {
	case utcLocation:
		return time.UTC, nil
	case localLocation:
		return time.Local, nil
	}
	var location *time.Location
	failed := d.pointer(l, addressOf(&location))
	return location, failed
}
