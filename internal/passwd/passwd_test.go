package passwd

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const directory = `status=0; shift
for key; do case $key in 700001 | ada) echo ada:*:700001:1::/:/bin/sh ;; 700002) echo bo:*:700002:1::/: ;; *) status=2 ;; esac; done
exit $status`

// fakeGetent puts a script first in the PATH, and returns a function that counts its calls.
func fakeGetent(t *testing.T, script string) func() int {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "getent"), []byte("#!/bin/sh\necho >>\"$0.calls\"\n"+script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() int {
		calls, _ := os.ReadFile(filepath.Join(dir, "getent.calls")) // none before the first
		return len(calls)
	}
}

func TestNamesAsksOnceAndOnlyForWhatIsNotLocal(t *testing.T) {
	calls := fakeGetent(t, directory)
	var cache Cache
	if cache.Names([]int{0})[0] != "root" || cache.Local([]int{700001})[700001] != "" || calls() != 0 {
		t.Fatalf("after %d calls the names are %v", calls(), cache.names)
	}
	want := map[int]string{0: "root", 700001: "ada", 700002: "bo", 700003: ""}
	for range 2 {
		if got := cache.Names([]int{0, 700001, 700002, 700003, 700001}); !maps.Equal(got, want) || calls() != 1 {
			t.Errorf("got %v after %d calls", got, calls())
		}
	}
}

func TestGetentIsNotRetriedRightAfterATimeout(t *testing.T) {
	fakeGetent(t, "exec sleep 1000")
	var cache Cache
	uids := []int{700001}
	cache.Names(uids)
	calls := fakeGetent(t, directory)
	if got := cache.Names(uids); got[700001] != "" || calls() != 0 {
		t.Errorf("got %v after %d more calls", got, calls())
	}
	cache.retry = time.Now()
	if got := cache.Names(uids); got[700001] != "ada" {
		t.Errorf("later got %v", got)
	}
}

func TestUID(t *testing.T) {
	fakeGetent(t, directory)
	for name, want := range map[string]int{"root": 0, "0": 0, "ada": 700001, "700002": 700002} {
		if got, err := UID(name); got != want || err != nil {
			t.Errorf("%q is %d, %v", name, got, err)
		}
	}
	for _, name := range []string{"", "--help", "no-such-user", "700003"} {
		if got, err := UID(name); !errors.Is(err, ErrNoUser) {
			t.Errorf("%q is %d, %v", name, got, err)
		}
	}
}
