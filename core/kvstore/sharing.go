package kvstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ratelimit/ratelimit/core/store"
)

const sharingFix = "give all users of the directory a common group, and make that the directory's group with mode 770; " +
	"then start the service as the file's owner once, or chgrp and chmod g+rw the files"

// sharing gives the files of a directory to its group, if that may write to it.
// By itself a new file would get its creator's own group, and shut the others out.
// The zero value shares nothing.
type sharing struct {
	shared bool
	group  int
}

// openSharing shares what this user has left in a directory, and fails if another
// has left something that this one cannot use.
func openSharing(dir string) (s sharing, err error) {
	info, err := os.Stat(dir)
	if err != nil {
		return s, err
	}
	if _, group, known := ownerOf(info); known && info.Mode()&0o020 != 0 {
		s = sharing{true, group}
	}
	// With the locks there, a user who cannot share them fails now and not later.
	for i := range stripes {
		if err := s.create(lockName(dir, i)); err != nil {
			return s, denied(err)
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); counterName.MatchString(name) || name == overridesName || strings.HasPrefix(name, "ratelimit-") && strings.HasSuffix(name, ".lock") {
			if err := s.adopt(filepath.Join(dir, name), info.Mode()&fs.ModeSticky != 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return s, denied(err)
			}
		}
	}
	return s, err
}

func (s sharing) adopt(name string, sticky bool) error {
	info, err := os.Stat(name)
	if err != nil {
		return err
	}
	switch user, group, known := ownerOf(info); {
	case known && user == os.Geteuid() && s.shared && (group != s.group || info.Mode().Perm()&fileMode != fileMode):
		s.share(name)
	case known && user != os.Geteuid() && sticky && os.Geteuid() != 0:
		return fmt.Errorf("%s is another user's, in a directory with the sticky bit: %w", name, fs.ErrPermission)
	case known && user == os.Geteuid() && info.Mode()&0o400 != 0:
		return nil
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return file.Close()
}

// create makes an empty file, unless it is there.
func (s sharing) create(name string) error {
	file, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, fileMode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	s.share(name)
	return file.Close()
}

// share may fail for a user who is not in the group. The next user's start then says so.
func (s sharing) share(name string) {
	if s.shared && os.Chown(name, -1, s.group) == nil {
		_ = os.Chmod(name, fileMode)
	}
}

// denied adds the fix to an error of permissions: a counter that cannot be read
// is not an empty one.
func denied(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: %w; %s", store.ErrSetup, err, sharingFix)
	}
	return err
}
