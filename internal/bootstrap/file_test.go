package bootstrap

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyOldAddressFilesOfThisUserAreRemoved(t *testing.T) {
	const week = 7 * 24 * time.Hour
	directory := t.TempDir()
	files := []struct {
		name    string
		age     time.Duration
		removed bool
	}{
		{userPrefix() + "old", week + time.Hour, true},
		{userPrefix() + "recent", week - time.Hour, false},
		{filePrefix + "4294967294-old", 2 * week, false},
		{"unrelated", 2 * week, false},
	}
	for _, file := range files {
		path := filepath.Join(directory, file.name)
		modified := time.Now().Add(-file.age)
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, modified, modified)); err != nil {
			t.Fatal(err)
		}
	}
	b := &fileBootstrap{launchEnv: launchEnv{size: 2, job: "new", oneNode: true}, directory: directory, ctx: t.Context()}
	unpublish, err := b.publishAddress()
	if err != nil {
		t.Fatal(err)
	}
	unpublish()
	for _, file := range files {
		if _, err := os.Stat(filepath.Join(directory, file.name)); (err != nil) != file.removed {
			t.Errorf("%s: want removed to be %t, got %v", file.name, file.removed, err)
		}
	}
}

func TestMissingRanksNamesOnlyTheFirstFew(t *testing.T) {
	for want, values := range map[string][][]byte{
		"rank 2":     {{}, {}, nil},
		"ranks 1, 3": {{}, nil, {}, nil},
		"ranks 1, 2, 3, 4, 5, 6, 7, 8 and 3 more": make([][]byte, 12),
	} {
		if got := missingRanks(values); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
