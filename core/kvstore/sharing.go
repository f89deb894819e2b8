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

const ownerMayRead, groupMayWrite = 0o400, 0o020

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
	if _, group, known := ownerOf(info); known && info.Mode()&groupMayWrite != 0 {
		s = sharing{shared: true, group: group}
	}
	// With the locks there, a user who cannot share them fails now and not later.
	for i := range stripes {
		if err := s.create(lockName(dir, i)); err != nil {
			return s, denied(err)
		}
	}
	sticky := info.Mode()&fs.ModeSticky != 0
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !isOurs(entry.Name()) {
			continue
		}
		err := s.adopt(filepath.Join(dir, entry.Name()), sticky)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s, denied(err)
		}
	}
	return s, err
}

func isOurs(name string) bool {
	isLock := strings.HasPrefix(name, "ratelimit-") && strings.HasSuffix(name, ".lock")
	return isLock || name == overridesName || strings.HasPrefix(name, boardPrefix) || counterName.MatchString(name)
}

// adopt shares a file of this user's, and checks that any other can be used.
func (s sharing) adopt(name string, sticky bool) error {
	info, err := os.Stat(name)
	if err != nil {
		return err
	}
	user, group, known := ownerOf(info)
	mine := known && user == os.Geteuid()
	anothers := known && !mine
	sharedAlready := group == s.group && info.Mode().Perm()&fileMode == fileMode
	switch {
	case mine && s.shared && !sharedAlready:
		s.share(name)
	case mine && info.Mode()&ownerMayRead != 0:
		return nil
	case anothers && sticky && os.Geteuid() != 0: // it could not be replaced
		return fmt.Errorf("%s is another user's, in a directory with the sticky bit: %w", name, fs.ErrPermission)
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
