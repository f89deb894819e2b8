package kvstore

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// overridesName is part of the stored format. Each line starts with its position and a space.
	overridesName = "ratelimit-v1-overrides"
	// overridesLock is a key on the first stripe.
	overridesLock = keyPrefix + "00"
	pageSize      = 1000
)

// overrideFile is the store.OverrideLog in a directory. Readers take no lock: a
// line counts once it is whole, and dropping lines replaces the file.
type overrideFile struct {
	path  string
	locks *locks

	mu sync.Mutex
	bookmark
}

// bookmark spares a poll reading the file again. For as long as the file starts at
// position first, the line at position next starts at offset, and the one before it at previous.
type bookmark struct{ first, next, offset, previous int64 }

// ReadOverrides implements store.OverrideLog.
func (f *overrideFile) ReadOverrides(_ context.Context, from int64) (page store.OverridePage, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	page, err = f.read(from, pageSize)
	if err == nil && (from < page.First || from > page.End) {
		return f.read(page.First, pageSize)
	}
	return page, err
}

// read stops after most lines from a position on. End is then only known to be further.
func (f *overrideFile) read(from int64, most int) (page store.OverridePage, err error) {
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		f.bookmark = bookmark{}
		return page, nil
	}
	if err != nil {
		return page, denied(err)
	}
	defer file.Close()

	page.From = from
	page.First = firstPosition(file)
	size, _ := file.Seek(0, io.SeekEnd)
	replaced := page.First != f.first || size < f.offset
	if replaced || from < f.next {
		f.bookmark = bookmark{first: page.First, next: page.First}
	}
	if f.offset > f.previous { // the last line is read again, as it may be another by now
		f.offset = f.previous
		f.next--
	}

	lines := bufio.NewReader(io.NewSectionReader(file, f.offset, 1<<62))
	for {
		page.End = f.next
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return page, nil
		}
		wanted := f.next >= from
		if err != nil || wanted && len(page.Lines) == most {
			page.End++
			return page, err
		}
		_, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if wanted {
			page.Lines = append(page.Lines, text)
		} else {
			page.Previous = text
		}
		f.previous = f.offset
		f.offset += int64(len(line))
		f.next++
	}
}

// firstPosition returns that of a file's first line, or zero if it has no whole one.
func firstPosition(file io.Reader) int64 {
	line, err := bufio.NewReader(file).ReadString('\n')
	if err != nil {
		return 0
	}
	text, _, _ := strings.Cut(line, " ")
	position, _ := strconv.ParseInt(text, 10, 64)
	return position
}

// WriteOverrides implements store.OverrideLog.
func (f *overrideFile) WriteOverrides(_ context.Context, change store.OverrideChange) (bool, error) {
	held, err := f.locks.acquire(overridesLock)
	if err != nil {
		return false, err
	}
	defer held.release()
	f.mu.Lock()
	defer f.mu.Unlock()
	page, err := f.read(change.End, 0)
	if err != nil || page.End != change.End {
		return false, err
	}
	var text []byte
	for i, line := range change.Lines {
		text = fmt.Appendln(text, change.From+int64(i), line)
	}
	if change.KeepFrom > f.first || change.End == 0 {
		err = f.replace(change.KeepFrom, text)
	} else {
		err = writeAt(f.path, f.offset, text)
	}
	return err == nil, denied(err)
}

// replace writes the lines from a position on, and then text, as a new file.
func (f *overrideFile) replace(keepFrom int64, text []byte) error {
	old, err := os.ReadFile(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	old = old[:min(int64(len(old)), f.offset)]
	for range keepFrom - f.first {
		_, old, _ = bytes.Cut(old, []byte("\n"))
	}
	return f.locks.sharing.replace(f.path, append(old, text...))
}

// replace gives a file new content in one step. The caller holds overridesLock.
func (s sharing) replace(path string, content []byte) error {
	draft := filepath.Join(filepath.Dir(path), "ratelimit-overrides.draft")
	_ = os.Remove(draft) // a killed writer's, perhaps of another user
	if err := writeAt(draft, 0, content); err != nil {
		return err
	}
	s.share(draft)
	return os.Rename(draft, path)
}

// writeAt also cuts off what a killed writer has left of a line.
func writeAt(path string, offset int64, text []byte) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, fileMode)
	if err != nil {
		return err
	}
	err = file.Truncate(offset)
	if err == nil {
		_, err = file.WriteAt(text, offset)
	}
	return errors.Join(err, file.Sync(), file.Close())
}
