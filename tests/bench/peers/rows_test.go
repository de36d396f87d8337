package main

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestEachSizeComesFromItsOwnPartOfTheRange(t *testing.T) {
	bounds := []int{1, 64, 4 * size.KiB, 256 * size.KiB, 16 * size.MiB}
	s := setting{"shm", layout{2, 1}, len(bounds) - 1}
	for seed := range uint64(100) {
		for i, bytes := range (sizeChoice{seed: seed}).sizes(s, operationNamed("Bcast")) {
			if bytes < bounds[i] || bytes > bounds[i+1] {
				t.Fatalf("with seed %d, size %d is %d", seed, i, bytes)
			}
		}
	}
}

func TestASeedGivesTheSameRowsWithinTheirBounds(t *testing.T) {
	rows := wideRows(sizeChoice{seed: 1})
	if !reflect.DeepEqual(rows, wideRows(sizeChoice{seed: 1})) || reflect.DeepEqual(rows, wideRows(sizeChoice{seed: 2})) {
		t.Error("the seed does not decide the rows")
	}
	for _, r := range rows {
		if r.bytes*r.operation.messagesPerBuffer(r.ranks) > maxBuffer || r.alloc && r.bytes < minAllocBytes {
			t.Errorf("%s is out of bounds", r.label)
		}
	}
}

func TestBothProgramsHaveTheOperationsOfTheRows(t *testing.T) {
	var common, floors []string
	for _, r := range slices.Concat(wideRows(sizeChoice{}), fixedRows(), floorRows()) {
		if r.operation.name != "Start" {
			common = append(common, r.operation.name)
		}
		if r.floor != "" {
			floors = append(floors, r.floor)
		}
	}
	for path, want := range map[string][]string{"c/peer.c": common, "ours/operations.go": slices.Concat(common, floors)} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, entry := range regexp.MustCompile(`(?m)^\s+\{?"(\w+)"[,:]`).FindAllSubmatch(text, -1) {
			got = append(got, string(entry[1]))
		}
		slices.Sort(got)
		want = slices.Compact(slices.Sorted(slices.Values(want)))
		if !slices.Equal(got, want) {
			t.Errorf("%s has\n%v, and the rows need\n%v", path, got, want)
		}
	}
}
