package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

// RefreshInterval is the longest that a recorder may leave the record of a running job unsaved. Readers call a record stale once
// it has missed several saves.
const RefreshInterval = 5 * time.Minute

const (
	publicDirMode  = 0o755
	privateDirMode = 0o700
	// A private record has the same mode as any other, because its directory keeps other users out.
	fileMode = 0o644
)

// Save writes a record, and replaces the earlier one with the same Job.Number, Node and Start. All other fields may change between
// saves. If Save fails, as on a full disk, the earlier record stays. Calls for one run on one node must not overlap.
func (s *Store) Save(r *Record) error {
	if err := r.check(); err != nil {
		return fmt.Errorf("the record of job %s: %w", r.Job.ID, err)
	}
	if err := s.Prepare(); err != nil {
		return err
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	link := filepath.Join(s.linkDir(r.Report.Host), r.runName())
	earlier := s.follow(link)
	if earlier == "" {
		earlier = s.findUndescribed(r)
	}
	path := filepath.Join(s.Dir, r.Path())
	if err := r.write(path, append(text, '\n')); err != nil {
		return err
	}
	if path != earlier {
		if err := s.finishMove(r, link, earlier); err != nil {
			return err
		}
	}
	if !r.Running {
		return unlessGone(os.Remove(link))
	}
	return nil
}

// findUndescribed returns the other path at which a run was saved as ended before the controller answered, or "" if there is none.
// No link leads to such a record. Its owner is root if the recorder did not see one.
func (s *Store) findUndescribed(r *Record) string {
	bare := *r
	for _, uid := range []int{r.Job.UID, 0} {
		bare.Job = Job{Number: r.Job.Number, ID: r.Job.Number, UID: uid, Private: true}
		path := filepath.Join(s.Dir, bare.Path())
		if _, err := os.Lstat(path); err == nil && bare.Path() != r.Path() {
			return path
		}
	}
	return ""
}

// finishMove follows the first save at a path. It writes the alias and the link, and then removes the record at the earlier path,
// if there is one. A crash in between leaves two records, of which readers take the later.
func (s *Store) finishMove(r *Record, link, earlier string) error {
	if bucket := bucketOf(r.Job.Number); bucket != bucketOf(r.Job.ID) {
		if err := r.write(filepath.Join(s.Dir, r.dir(bucket), r.fileName(aliasSuffix)), nil); err != nil {
			return err
		}
	}
	if r.Running {
		if err := makeDirs(filepath.Dir(link), privateDirMode); err != nil {
			return err
		}
		if err := renameio.Symlink(filepath.Join("..", "..", r.Path()), link); err != nil {
			return err
		}
	}
	if earlier == "" {
		return nil
	}
	// The new record's name must be on the disk before the only other copy is removed.
	dir, err := os.Open(filepath.Dir(filepath.Join(s.Dir, r.Path())))
	if err != nil {
		return err
	}
	_ = dir.Sync() // some file systems cannot sync a directory
	return errors.Join(dir.Close(), unlessGone(os.Remove(earlier)))
}

// write atomically replaces one of the record's files.
func (r *Record) write(path string, text []byte) error {
	dir := filepath.Dir(path)
	var err error
	if r.Job.Private {
		err = makePrivateDir(dir, r.Job.UID)
	} else {
		err = makeDirs(dir, publicDirMode)
	}
	if err != nil {
		return err
	}
	// renameio.WriteFile would keep the mode of an existing file.
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(fileMode))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }() // a temporary file that stays is ignored, and expires with its day
	if _, err := pending.Write(text); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// makeDirs is like os.MkdirAll, but it ignores the umask, and it makes missing parents public whatever mode is.
func makeDirs(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirs(filepath.Dir(dir), publicDirMode); err != nil {
		return err
	}
	err := os.Mkdir(dir, mode)
	if errors.Is(err, fs.ErrExist) { // another node was first
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(dir, mode)
}

func (s *Store) linkDir(host string) string {
	return filepath.Join(s.Dir, runningDir, url.PathEscape(host))
}

// follow returns the path of the record that a link leads to, or "" if there is no such link.
func (s *Store) follow(link string) string {
	target, err := os.Readlink(link)
	if err != nil {
		return ""
	}
	inStore := filepath.Join(runningDir, "host", target)
	if filepath.IsAbs(target) || !filepath.IsLocal(inStore) {
		return ""
	}
	return filepath.Join(s.Dir, inStore)
}

// Unfinished returns the records that were last saved with Running set and with host in Report.Host. A recorder that starts calls
// it, and then either continues each record or saves it as ended.
func (s *Store) Unfinished(host string) ([]*Record, error) {
	if err := s.Prepare(); err != nil {
		return nil, err
	}
	links, err := os.ReadDir(s.linkDir(host))
	var records []*Record
	for _, entry := range links {
		link := filepath.Join(s.linkDir(host), entry.Name())
		r, err := readFile(s.follow(link))
		switch {
		case unlessGone(err) != nil:
			s.skip(err)
		case err == nil && r.Running:
			records = append(records, r)
		default: // the record has expired, or the recorder stopped just after its last save
			_ = os.Remove(link)
		}
	}
	return records, unlessGone(err)
}
