package codec

import (
	"container/list"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func messageOf[T any](t testing.TB, v T) []byte {
	t.Helper()
	message, err := Encode(&v)
	must(t, err)
	return message.Bytes
}

func copyOf[T any](t *testing.T, v T) (copied T) {
	t.Helper()
	message := messageOf(t, v)
	must(t, Decode(message, 0, &copied))
	clear(message) // the copy must keep no part of it
	return copied
}

func wantEqualCopy[T any](t *testing.T, v T) T {
	t.Helper()
	copied := copyOf(t, v)
	if !reflect.DeepEqual(copied, v) {
		t.Errorf("the copy of a %T differs", v)
	}
	return copied
}

type (
	shape  interface{ area() float64 }
	square struct{ side float64 }
	node   struct {
		Value      int
		Prev, Next *node
	}
	codeError struct{ Code int }
	// counter cannot travel by its fields.
	counter struct {
		mu sync.Mutex
		n  byte
	}
)

func (s square) area() float64     { return s.side * s.side }
func (e *codeError) Error() string { return "a code" }

func (c *counter) MarshalBinary() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.n == 0 {
		return nil, errors.New("nothing counted")
	}
	return []byte{c.n}, nil
}

func (c *counter) UnmarshalBinary(data []byte) error {
	if len(data) != 1 {
		return errors.New("not one byte")
	}
	c.n = data[0]
	return nil
}

func TestMain(m *testing.M) {
	if err := errors.Join(Register[square](), Register[*codeError](), Register[node]()); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// config has a field of every kind.
type config struct {
	Name          string
	hidden        []string
	Nil, Empty    []int
	NoMap, NoKeys map[string]int
	Zero, Absent  *int
	Nested        map[[2]int8]map[string][]float32
	Pair          [2]string
	Set           map[any]struct{}
	Units         []struct{}
	JSON          any
	Shapes        []shape
	Err, NoErr    error
	Ring          *node
	When          time.Time
	Zone          *time.Location
	Big           *big.Int
	Addr          netip.Addr
	Counter       *counter
}

func newConfig(t testing.TB) config {
	ring := &node{Value: 1}
	ring.Next, ring.Prev = ring, ring
	c := config{
		Name: "é\xff", hidden: []string{"", "x"}, Empty: []int{}, NoKeys: map[string]int{}, Zero: new(0),
		Nested: map[[2]int8]map[string][]float32{{1, 2}: {"a": {1}, "b": nil}, {}: nil}, Pair: [2]string{"l", "r"},
		Set: map[any]struct{}{1: {}, "1": {}, nil: {}, square{1}: {}}, Units: make([]struct{}, 3),
		Shapes: []shape{square{2}, &square{3}, (*square)(nil), nil}, Err: &codeError{7}, Ring: ring,
		When: time.Date(2024, 2, 29, 1, 2, 3, 4, time.FixedZone("far", 45000)), Zone: time.UTC,
		Big: new(big.Int).Lsh(big.NewInt(-3), 200), Addr: netip.MustParseAddr("fe80::1%eth0"), Counter: &counter{n: 5},
	}
	must(t, json.Unmarshal([]byte(`{"a": [1, "b", null, true, {}, []], "c": {"d": 1e300}}`), &c.JSON))
	return c
}

func TestValuesArriveEqual(t *testing.T) {
	c := newConfig(t)
	if copied := wantEqualCopy(t, c); copied.Addr != c.Addr || copied.Zone != time.UTC {
		t.Errorf("got %v and %p", copied.Addr, copied.Zone)
	}
	wantEqualCopy(t, []any{
		int8(1), uint(2), 3i, []byte{4}, map[string][]*int{"a": {nil, new(5)}}, time.Second, json.Number("6"), []square{{7}}, []error{nil},
	})
	wantEqualCopy(t, struct{}{})
	wantEqualCopy[any](t, nil)
	wantEqualCopy(t, netip.MustParsePrefix("10.0.0.0/8"))
	wantEqualCopy(t, net.IPNet{IP: net.IPv4(10, 0, 0, 0), Mask: net.CIDRMask(8, 32)})
	wantEqualCopy(t, &url.URL{Scheme: "https", User: url.UserPassword("a", "b"), Path: "no slash"})
	wantEqualCopy(t, big.NewRat(1, 3))
	wantEqualCopy(t, regexp.MustCompile(`^a+(b|c)\d$`))
	wantEqualCopy(t, map[struct{}]struct{}{{}: {}})
}

func TestFloatsKeepTheirBits(t *testing.T) {
	nan, negativeZero := math.Float64frombits(0x7ff0000000000123), math.Copysign(0, -1)
	copied := copyOf(t, map[float64]any{nan: negativeZero, -nan: negativeZero})
	for key, elem := range copied {
		if math.Float64bits(math.Abs(key)) != math.Float64bits(nan) || !math.Signbit(elem.(float64)) {
			t.Errorf("got %x: %v", math.Float64bits(key), elem)
		}
	}
	if len(copied) != 2 {
		t.Errorf("got %v", copied)
	}
}

func TestTimesKeepTheirInstantAndZone(t *testing.T) {
	type stamp time.Time
	now := time.Now()
	for _, want := range []time.Time{{}, now, now.UTC(), time.Date(-5000, 1, 1, 0, 0, 0, 1, time.Local)} {
		if got := time.Time(copyOf(t, stamp(want))); got != want.Round(0) {
			t.Errorf("got %v; want %v", got, want)
		}
	}
	if berlin, err := time.LoadLocation("Europe/Berlin"); err == nil {
		winter := time.Date(2025, 1, 1, 0, 0, 0, 0, berlin)
		if got := wantEqualCopy(t, winter).AddDate(0, 6, 0); got.String() != winter.AddDate(0, 6, 0).String() {
			t.Errorf("half a year later is %v", got)
		}
	}
}

func TestALocalTimeKeepsItsClockWhereLocalIsAnother(t *testing.T) {
	defer func(own *time.Location) { time.Local = own }(time.Local)
	time.Local = time.FixedZone("west", -3600)
	sent := time.Unix(1e9, 0)
	message := messageOf(t, sent)
	time.Local = time.FixedZone("east", 3600)
	var got time.Time
	must(t, Decode(message, 0, &got))
	if got.String() != sent.String() {
		t.Errorf("got %v; want %v", got, sent)
	}
}

func TestSharedPointersAndMapsStayShared(t *testing.T) {
	type named map[string]any
	type value struct {
		Padding []*int
		A, B    *int
		M       map[string]any
		N       named
	}
	for _, padding := range []int{0, 2 * maxKeptEntries} {
		v := value{A: new(1), M: map[string]any{}}
		v.B, v.N, v.M["self"] = v.A, v.M, v.M
		for range padding {
			v.Padding = append(v.Padding, new(1))
		}
		copied := copyOf(t, v)
		copied.N["new"] = 1
		if copied.A != copied.B || copied.A == v.A || len(copied.M["self"].(map[string]any)) != 2 || len(v.M) != 1 {
			t.Errorf("after %d other pointers, the sharing differs", padding)
		}
	}
}

func TestAListMayBeLongerThanTheDepthLimit(t *testing.T) {
	const length = 3 * maxDepth
	head := &node{}
	for last := head; last.Value < length; last = last.Next {
		last.Next = &node{Value: last.Value + 1, Prev: last}
	}
	last := copyOf(t, head)
	for ; last.Next != nil; last = last.Next {
		if last.Next.Prev != last || last.Next.Value != last.Value+1 {
			t.Fatalf("the link after %d differs", last.Value)
		}
	}
	if last.Value != length {
		t.Errorf("the list ends at %d", last.Value)
	}
}

func TestTaggedFieldsAreLeftOut(t *testing.T) {
	type onlyLocal struct {
		Done chan int `onecopy:"-"`
	}
	type value struct {
		Kept  int
		Cache int `onecopy:"-"`
		Local []onlyLocal
	}
	got := copyOf(t, value{1, 2, []onlyLocal{{make(chan int)}, {}}})
	if !reflect.DeepEqual(got, value{1, 0, make([]onlyLocal, 2)}) {
		t.Errorf("got %+v", got)
	}
}

func TestAValueLargerThanAGrownBufferArrives(t *testing.T) {
	v := struct {
		Before string
		Data   []byte
		After  string
	}{"before", make([]byte, maxGrownBuffer+1), "after"}
	v.Data[maxGrownBuffer] = 1
	wantEqualCopy(t, v)
}

func refusalOf[T any](v T) error {
	_, err := Encode(&v)
	return err
}

func TestWhatCannotTravelIsRefusedWithItsPath(t *testing.T) {
	type unknown struct{ N int }
	type job struct{ Done chan int }
	type embedsMarshaler struct {
		netip.Addr
		F func()
	}
	type graph struct {
		Nodes []node
		Root  *node
	}
	type tree []tree
	nodes, cycle, linked, outer := make([]node, 2), []any{1, nil}, list.New(), &struct{ A, B int }{}
	cycle[1] = cycle
	linked.PushBack(1)
	var deep tree
	for range maxDepth {
		deep = tree{deep}
	}
	megabyte, many := make([]byte, 1<<20), make([][]byte, 2000)
	for i := range many {
		many[i] = megabyte
	}
	for _, c := range []struct {
		err          error
		path, reason string
	}{
		{refusalOf(struct{ Jobs map[int][]job }{}), "Jobs[key][i].Done", `is a channel, which works only within one process: keep it outside the value, or leave the field out with the tag onecopy:"-"`},
		{refusalOf(func() {}), "", "it is a function"},
		{refusalOf(map[chan int]int{}), "(the map's key)", "is a channel"},
		{refusalOf(&struct{ mu sync.Mutex }{}), "mu", "synchronizes the goroutines"},
		{refusalOf(struct{ Out *os.File }{}), "Out", "resource of one process"},
		{refusalOf(&net.TCPConn{}), "conn.fd.pfd", "resource of one process"},
		{refusalOf(embedsMarshaler{}), "F", "is a function"},
		{refusalOf(map[string]any{"a": []any{0, &unknown{}}}), `["a"][1]`, "call comm.RegisterType[codec.unknown]"},
		{refusalOf([]any{job{}}), "[0]", "holds a codec.job, and Done, of type chan int, is a channel"},
		{refusalOf(struct{ Err error }{io.EOF}), "Err", "errors.Is would not recognize: send its text"},
		{refusalOf(map[int]*counter{4: {}}), "[4]", "nothing counted"},
		{refusalOf(graph{nodes, &nodes[1]}), "Root", "store an index"},
		{refusalOf(struct {
			B     *int
			Whole *struct{ A, B int }
		}{&outer.B, outer}), "B", "points to a field or element"},
		{refusalOf(linked), "root.next.next", "points to a field or element"},
		{refusalOf(cycle), strings.Repeat("[1]", 8) + "…" + strings.Repeat("[1]", 8), "holds itself"},
		{refusalOf(deep), strings.Repeat("[0]", 8) + "…" + strings.Repeat("[0]", 8), "link the levels by pointers"},
		{refusalOf(many), "[1023]", "beyond the limit of 1 GiB"},
	} {
		got, refused := errors.AsType[*Error](c.err)
		if !refused || got.Path != c.path || !strings.Contains(got.Error(), c.reason) {
			t.Errorf("got %v; want %q at %q", c.err, c.reason, c.path)
		}
	}
}

// visited counts how often it is encoded.
type visited struct{ count func() }

func (v visited) MarshalBinary() ([]byte, error) {
	v.count()
	return kilobyte, nil
}

func (v *visited) UnmarshalBinary([]byte) error { return nil }

var kilobyte = make([]byte, 1<<10)

func TestSlicesThatRecurAtEachLevelAreRefusedWithoutAVisitToEachCopy(t *testing.T) {
	type tree struct {
		Leaf     visited
		Children []tree
	}
	visits := 0
	root := tree{Leaf: visited{func() { visits++ }}}
	for range 60 {
		root.Children = []tree{root, root}
	}
	wantError(t, refusalOf(root), "beyond the limit")
	if visits > MaxSize/len(kilobyte)/8 {
		t.Errorf("%d visits", visits)
	}
}

func decodeAs[T any](message []byte) error { return Decode(message, 3, new(T)) }

func TestTypesAreComparedByNamesAndFields(t *testing.T) {
	type point struct{ X, Y int }
	type size point
	message := messageOf(t, point{1, 2})
	others := []error{decodeAs[size](message), decodeAs[*point](message), decodeAs[any](message)}
	{
		type point struct{ X, Y int }
		must(t, decodeAs[point](message))
	}
	{
		type point struct{ Y, X int }
		others = append(others, decodeAs[point](message))
	}
	{
		type point struct{ X, Y float64 }
		others = append(others, decodeAs[point](message))
	}
	for i, err := range others {
		if got, is := errors.AsType[*TypeError](err); !is || got.Source != 3 || got.Sent != "codec.point" {
			t.Errorf("type %d: got %v", i, err)
		}
	}
}

func TestRegisterRefusesWhatCouldNotArrive(t *testing.T) {
	type square struct{ side float64 }
	if err := Register[square](); err == nil || !strings.Contains(err.Error(), "rename") {
		t.Errorf("a second %T: got %v", square{side: 1}, err)
	}
	if _, refused := errors.AsType[*Error](Register[struct{ F func() }]()); !refused {
		t.Error("a function was registered")
	}
}
