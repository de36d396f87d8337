package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/textfile"
)

const (
	// scontrolTimeout is short because scontrol retries for a long time when the controller is down.
	scontrolTimeout = 10 * time.Second
	maxFiles        = 1000
)

// confDirs are the directories where packages, a configless slurmd and a build from source keep slurm.conf.
var confDirs = []string{"etc/slurm", "etc/slurm-llnl", "run/slurm/conf", "usr/local/etc"}

// slurmConfig holds the settings of slurm.conf and cgroup.conf together. Their names are in lower case.
type slurmConfig struct {
	settings    map[string]string
	source      string
	versionText string
	version     version // nil if unknown
	filesRead   int
}

// readSlurm reads Slurm's settings from the controller, or else from its files. It returns nil if the node has no
// Slurm.
func readSlurm(ctx context.Context, options Options) (*slurmConfig, error) {
	if options.SlurmVersion != "" && parseVersion(options.SlurmVersion) == nil {
		return nil, fmt.Errorf("%q is not a version of Slurm, such as 23.11 or 23.02.7", options.SlurmVersion)
	}
	s := &slurmConfig{settings: map[string]string{}}
	path := cmp.Or(options.SlurmConf, findSlurmConf(options.Root))
	if options.SlurmConf == "" {
		s.parseShown(scontrol(ctx, "show", "config"))
	}
	switch {
	case s.settings["slurm_version"] != "":
		s.source = "scontrol show config"
	case path == "":
		return nil, nil
	default:
		s.source = path
		if err := s.readFile(path, filepath.Dir(path), nil); err != nil {
			return nil, err
		}
	}
	// The controller shows cgroup.conf only if it has a copy.
	if _, shown := s.settings["constrainramspace"]; !shown && path != "" {
		beside := filepath.Join(filepath.Dir(path), "cgroup.conf")
		if _, err := os.Stat(beside); !errors.Is(err, fs.ErrNotExist) {
			s.source += " and " + beside
			if err := s.readFile(beside, filepath.Dir(path), nil); err != nil {
				return nil, err
			}
		}
	}
	s.versionText = cmp.Or(options.SlurmVersion, s.settings["slurm_version"])
	if s.versionText == "" {
		s.versionText = versionPattern.FindString(scontrol(ctx, "--version"))
	}
	s.version = parseVersion(s.versionText)
	return s, nil
}

func findSlurmConf(root string) string {
	if path := os.Getenv("SLURM_CONF"); path != "" {
		return path
	}
	for _, dir := range confDirs {
		path := filepath.Join(root, dir, "slurm.conf")
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// scontrol runs scontrol and returns its output, which is empty if the command is missing or fails.
func scontrol(ctx context.Context, arguments ...string) string {
	ctx, cancel := context.WithTimeout(ctx, scontrolTimeout)
	defer cancel()
	output, _ := slurm.Output(ctx, "scontrol", arguments...)
	return output
}

// parseShown reads the "Name = value" lines of scontrol show config.
func (s *slurmConfig) parseShown(text string) {
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, "=")
		value = strings.TrimSpace(value)
		if value != "" && value != "(null)" {
			s.settings[strings.ToLower(strings.TrimSpace(name))] = value
		}
	}
}

var (
	comment    = regexp.MustCompile(`(^|[^\\])#.*`)
	include    = regexp.MustCompile(`(?i)^include\s+"?([^"]+)"?$`)
	assignment = regexp.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|((?:,\s+|\S)*))`)
	// The settings on a line that matches record apply only to those nodes or to that partition, so they are skipped.
	record = regexp.MustCompile(`(?i)^(nodename|partitionname|nodeset|downnodes|frontendname)\s*=`)
)

// readFile reads one of Slurm's files. If a setting is repeated, the last value wins. Includes are relative to dir, and
// parents are the files that include this one.
func (s *slurmConfig) readFile(path, dir string, parents []string) error {
	if slices.Contains(parents, path) {
		return fmt.Errorf("%s includes itself", path)
	}
	s.filesRead++
	if s.filesRead > maxFiles {
		return fmt.Errorf("more than %d files are included", maxFiles)
	}
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	var pending strings.Builder
	for index, line := range strings.Split(text+"\n", "\n") {
		line, continued := strings.CutSuffix(strings.TrimSpace(comment.ReplaceAllString(line, "$1")), `\`)
		pending.WriteString(line)
		if continued {
			continue
		}
		line = pending.String()
		pending.Reset()
		if match := include.FindStringSubmatch(line); match != nil {
			if err := s.include(match[1], dir, append(parents, path)); err != nil {
				return fmt.Errorf("%s:%d: %w", path, index+1, err)
			}
		} else if line != "" && !strings.Contains(line, "=") {
			return fmt.Errorf("%s:%d: %.40q is not a setting of the form Name=value", path, index+1, line)
		} else if !record.MatchString(line) {
			for _, match := range assignment.FindAllStringSubmatch(line, -1) {
				s.settings[strings.ToLower(match[1])] = match[2] + match[3]
			}
		}
	}
	return nil
}

func (s *slurmConfig) include(name, dir string, parents []string) error {
	name = strings.ReplaceAll(name, "%c", strings.ToLower(s.settings["clustername"]))
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	paths := []string{name}
	if strings.Contains(name, "*") {
		paths, _ = filepath.Glob(name) // a bad pattern matches nothing
	}
	for _, path := range paths {
		if err := s.readFile(path, dir, parents); err != nil {
			return err
		}
	}
	return nil
}

// list returns the items of a setting, as they were written.
func (s *slurmConfig) list(name string) []string {
	return strings.Fields(strings.ReplaceAll(s.settings[strings.ToLower(name)], ",", " "))
}

// has reports whether a setting lists an item. A plugin may be named with or without its type, as in task/cgroup.
func (s *slurmConfig) has(name, item string) bool {
	return slices.ContainsFunc(s.list(name), func(listed string) bool { return strings.EqualFold(filepath.Base(listed), item) })
}

func (s *slurmConfig) enabled(name string) bool {
	return slices.ContainsFunc([]string{"yes", "true", "up", "1"}, func(word string) bool { return s.has(name, word) })
}

// edited returns the line of slurm.conf that adds an item to a setting and drops others, keeping the rest.
func (s *slurmConfig) edited(name, add string, drop ...string) string {
	items := slices.DeleteFunc(s.list(name), func(listed string) bool {
		return slices.ContainsFunc(append(drop, add), func(item string) bool { return strings.EqualFold(listed, item) })
	})
	return fmt.Sprintf("slurm.conf: %s=%s", name, strings.Join(append(items, add), ","))
}
