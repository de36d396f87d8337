package hashtable

import (
	"math"
	"math/rand/v2"
	"reflect"
	"sync"
)

const (
	keysPerBucket = 3
	// loadPercent is how full the slots are. The last few percent would take most of the time to find pilots.
	loadPercent = 93
)

// New returns a table with the entries of a map. It fails if K is not a valid key type: see CheckKey.
func New[K comparable, V any](m map[K]V) (*Table[K, V], error) {
	h, err := newHasher(reflect.TypeFor[K]())
	if err != nil {
		return nil, err
	}
	entries := make([]entry[K, V], 0, len(m))
	for key, value := range m {
		entries = append(entries, entry[K, V]{value, key})
	}
	slots := len(entries)*100/loadPercent + 1
	t := &Table[K, V]{hasher: h, length: len(entries), tags: make([]uint8, slots), entries: make([]entry[K, V], slots)}
	hashes := make([]uint64, len(entries))
	// A seed fails if two keys have the same hash, which among a billion keys happens with one seed in 37.
	for t.pilots == nil {
		t.hasher.seed = rand.Uint64()
		inParallel(len(entries), func(from, to int) {
			for i := from; i < to; i++ {
				hashes[i] = t.hashToInsert(&entries[i].key)
			}
		})
		t.pilots = findPilots(hashes, slots)
	}
	inParallel(len(entries), func(from, to int) {
		for i := from; i < to; i++ {
			slot := slotOf(hashes[i], t.pilots[scale(hashes[i], len(t.pilots))], slots)
			t.tags[slot], t.entries[slot] = tagOf(hashes[i]), entries[i]
		}
	})
	return t, nil
}

// inParallel divides the indexes from 0 to before n among some goroutines. The loops of New mostly wait for memory.
func inParallel(n int, loop func(from, to int)) {
	const maxWorkers, minPerWorker = 8, 10_000
	workers := min(n/minPerWorker, maxWorkers)
	if workers < 2 {
		loop(0, n)
		return
	}
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() { loop(worker*n/workers, (worker+1)*n/workers) })
	}
	group.Wait()
}

// hashToInsert gives a random hash to a key that holds a NaN. No search finds such a key, and a map may have any number of them.
func (t *Table[K, V]) hashToInsert(key *K) uint64 {
	if same := key; *same != *key {
		return rand.Uint64()
	}
	return hashOf(&t.hasher, key)
}

// findPilots returns a pilot for each bucket, or nil if some bucket has none. The largest buckets come first, while most slots are free.
func findPilots(hashes []uint64, slots int) []uint16 {
	pilots := make([]uint16, len(hashes)/keysPerBucket+1)
	sorted, starts, largest := sortByBucket(hashes, len(pilots))
	taken := slotSet{make([]uint64, slots/64+1), slots}
	for size := largest; size > 0; size-- {
		for bucket := range pilots {
			if starts[bucket+1]-starts[bucket] != size {
				continue
			}
			pilot, found := taken.claim(sorted[starts[bucket]:][:size])
			if !found {
				return nil
			}
			pilots[bucket] = pilot
		}
	}
	return pilots
}

// sortByBucket is a counting sort. The hashes of bucket b are those from starts[b] to before starts[b+1].
func sortByBucket(hashes []uint64, buckets int) (sorted []uint64, starts []int, largest int) {
	starts = make([]int, buckets+1)
	for _, hash := range hashes {
		starts[scale(hash, buckets)]++
	}
	end := 0
	for bucket, size := range starts {
		largest = max(largest, size)
		end += size
		starts[bucket] = end
	}
	sorted = make([]uint64, len(hashes))
	for _, hash := range hashes {
		start := &starts[scale(hash, buckets)]
		*start--
		sorted[*start] = hash
	}
	return sorted, starts, largest
}

// slotSet has a bit for each slot that is taken.
type slotSet struct {
	words []uint64
	slots int
}

// claim takes a free slot for each hash of a bucket, with the first pilot that allows that.
func (s slotSet) claim(bucket []uint64) (pilot uint16, found bool) {
	for ; pilot < math.MaxUint16; pilot++ {
		// This loop has no branch, which the CPU would mispredict for most pilots.
		var taken uint64
		for _, hash := range bucket {
			slot := uint(slotOf(hash, pilot, s.slots))
			taken |= s.words[slot/64] >> (slot % 64)
		}
		if taken&1 == 0 && s.take(bucket, pilot) {
			return pilot, true
		}
	}
	return 0, false
}

// take takes a bucket's slots, which are free, unless two of them are the same.
func (s slotSet) take(bucket []uint64, pilot uint16) bool {
	for i, hash := range bucket {
		if wasTaken := s.flip(hash, pilot); wasTaken {
			for _, hash := range bucket[:i+1] {
				s.flip(hash, pilot)
			}
			return false
		}
	}
	return true
}

func (s slotSet) flip(hash uint64, pilot uint16) (wasTaken bool) {
	slot := uint(slotOf(hash, pilot, s.slots))
	s.words[slot/64] ^= 1 << (slot % 64)
	return s.words[slot/64]>>(slot%64)&1 == 0
}
