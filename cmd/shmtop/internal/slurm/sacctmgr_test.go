package slurm

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWithFiguresKeepsWhatOthersWrote(t *testing.T) {
	const note = "[shmtop peak=2M]"
	for _, c := range []struct {
		before    string
		keepsCase bool
		want      string
		err       error
	}{
		{"", false, note, nil},
		{"ticket 7", false, "ticket 7 " + note, nil},
		{"Ticket 7", true, "Ticket 7 " + note, nil},
		{"Ticket 7", false, "", errCapitals},
		{"a [shmtop peak=1M] b", false, "a b " + note, nil},
		{"[shmtop peak=2m] It's later", false, "[shmtop peak=2m] It's later", nil},
		{"[shmtop-guard over 1 GiB]", true, "[shmtop-guard over 1 GiB] " + note, nil},
		{"JS1:H4sIAAAA", true, "", errEncoded},
		{"js1:short", true, "", errEncoded},
		{"{}", true, "", errEncoded},
		{"it's", true, "", errNotPlain},
		{`a "b"`, true, "", errNotPlain},
		{`a\b`, true, "", errNotPlain},
		{"a\nb", true, "", errNotPlain},
		{"é", true, "", errNotPlain},
	} {
		if got, err := WithFigures(c.before, "peak=2M", c.keepsCase); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%q became %q (%v)", c.before, got, err)
		}
	}
}

func TestWriteGivesSacctmgrOnlyPlainText(t *testing.T) {
	input := filepath.Join(t.TempDir(), "input")
	fakeCommand(t, "sacctmgr", "cat >>"+input)
	database := Database{Cluster: "east", Field: "Comment"}
	for _, change := range []Change{{"7", "a\nb"}, {"7", `a"`}, {"7 8", "a"}} {
		if database.Write(t.Context(), []Change{change}) == nil {
			t.Errorf("wrote %q", change)
		}
	}
	err := database.Write(t.Context(), []Change{{"7_1", "a b"}})
	got, _ := os.ReadFile(input)
	if err != nil || string(got) != "modify job where jobid=7_1 cluster=east set Comment=\"a b\"\n" {
		t.Errorf("sacctmgr got %q (%v)", got, err)
	}
}
