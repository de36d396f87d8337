package hostlist

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// read saves text as a file with the given name in a new working directory, and reads that file.
func read(t *testing.T, name, text string) ([]Host, error) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadFile(name)
}

// show writes hosts as "name/slots", or the error.
func show(hosts []Host, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	var words []string
	for _, host := range hosts {
		words = append(words, fmt.Sprintf("%s/%d", host.Name, host.Slots))
	}
	return strings.Join(words, " ")
}

func TestListsReadTheSameInAFile(t *testing.T) {
	for list, want := range map[string]string{
		"a":                      "a/0",
		"a:2":                    "a/2",
		"a*2":                    "a/2",
		"a,b,a":                  "a/2 b/0",
		"a:2, A; b,":             "a/3 b/0",
		"w.1.test,w.2.test":      "w.1.test/0 w.2.test/0",
		"n[08-10,3]:4,login":     "n08/4 n09/4 n10/4 n3/4 login/0",
		"r[1-2]n[9-10]-ib":       "r1n9-ib/0 r1n10-ib/0 r2n9-ib/0 r2n10-ib/0",
		"me@n[1-2],you@n1":       "me@n1/0 me@n2/0 you@n1/0",
		"10.0.0.[1-2]:3":         "10.0.0.1/3 10.0.0.2/3",
		"::1,fd00::2,[fd00::]:2": "::1/0 fd00::2/0 fd00::/2",
		"me@[fe80::1%eth0]:2":    "me@fe80::1%eth0/2",
	} {
		if got := show(Parse(list)); got != want {
			t.Errorf("list %q: got %s, want %s", list, got, want)
		}
		if got := show(read(t, "f", list)); got != want {
			t.Errorf("file %q: got %s, want %s", list, got, want)
		}
	}
}

func TestFormsOfAHostfile(t *testing.T) {
	const plain = "# two hosts\r\na slots=2\r\n\r\nb:3 # the big one\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		plain, "\ufeff" + plain, utf16,
		"a\nb\na\nb\nb",
		"a:2\rb:3\r",
		"\ta\tSLOTS = 2\t\nb  Max-Slots=3",
		"a slots=2 max_slots=8\nb\u00a0np=3",
		"a :  2\nb: 3",
		"a 2 all.q@a UNDEFINED\nb 1 all.q@b <NULL>\nb 2 long.q@b.test 0,0:0,1\n",
		"a 2 all.q@a\nb\t3\tall.q\tUNDEFINED\n",
		"a 2\nb,3",
	} {
		path := filepath.Join(t.TempDir(), "hosts")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := show(ReadFile(path)); got != "a/2 b/3" {
			t.Errorf("%q: got %s", text, got)
		}
	}
	if got := show(read(t, "f", "a:2 user=me")); got != "me@a/2" {
		t.Errorf("got %s", got)
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"a slots":                    `unexpected "slots"`,
		"a slot5=2":                  `unknown setting "slot5=2"`,
		"a slots=two":                `"two"`,
		"a:0":                        "from 1",
		"a:2 slots=3":                "second time",
		"a port=2222":                "~/.ssh/config",
		"a:2 binding=user:0,1":       "--bind",
		"a ifhn=a-ib":                "--interface",
		"a 4 b 4":                    `unexpected "b"`,
		"slots=2":                    "needs a host",
		"-V":                         "not a host name",
		"me@-V":                      "not a host name",
		"a user=-V":                  "user name",
		"a\x1b$b":                    `"a\x1b$b" is not a host name`,
		"n[1-":                       "without a ]",
		"n[3-1]":                     "backwards",
		"n[1-x]":                     "not a number",
		"n[1-999999999]":             "100000 hosts",
		"n[1-99999999999999999999]":  "100000 hosts",
		"a[1-1000]b[1-1000]":         "100000 hosts",
		"a[1-100000]":                "100000 hosts",
		"a:99999999999999999999":     "4194304 slots",
		strings.Repeat("a", 400):     "320 characters",
		strings.Repeat("a,", 600000): "1048576 characters",
	} {
		got := show(read(t, "hosts.txt", "good\r\n\r\n"+line+"\n"))
		if !strings.HasPrefix(got, "error: hosts.txt:3: ") || !strings.Contains(got, want) || len(got) > 300 {
			t.Errorf("%.40q: got %.400s, want %s", line, got, want)
		}
	}
}

func TestEmptyAndEndlessInput(t *testing.T) {
	for got, want := range map[string]string{
		show(Parse(" , ")):             "names no host",
		show(read(t, "f", "# none\n")): "f names no host",
		show(ReadFile("/dev/zero")):    "32",
	} {
		if !strings.HasPrefix(got, "error: ") || !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestParseCounts(t *testing.T) {
	if got, err := ParseCounts("2(x3),1"); err != nil || !slices.Equal(got, []int{2, 2, 2, 1}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "2,", "2(x3", "2(x0)", "-1", "two", "1(x999999999)"} {
		if got, err := ParseCounts(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

// FuzzRead checks that whatever is accepted is safe to give to ssh, and means the same when written out again.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"a:2\nb slots=3 user=me", "n[01-03,7]x[1-2],m*2", "me@[::1]:2 # c", "\xff\xfea\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hosts, err := parseFile("f", text)
		if err != nil {
			return
		}
		var items []string
		for _, host := range hosts {
			user, name := cutUser(host.Name)
			if name == "" || name[0] == '-' || host.Name[0] == '-' || strings.ContainsAny(host.Name, " \t\n'\"`$;&|<>()\\/*[]") {
				t.Fatalf("%q gives the name %q", text, host.Name)
			}
			if isIPv6(name) {
				name = "[" + name + "]"
			}
			items = append(items, strings.TrimSuffix(fmt.Sprintf("%s%s:%d", user, name, host.Slots), ":0"))
		}
		if again, err := Parse(strings.Join(items, ",")); !slices.Equal(again, hosts) {
			t.Fatalf("%q gives %v, and then %v, %v", text, hosts, again, err)
		}
	})
}
