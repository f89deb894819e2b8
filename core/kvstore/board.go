package kvstore

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

// boardPrefix starts the name of a board's file, which is JSON with its posts by name. It is
// part of the stored format.
const boardPrefix = keyPrefix + "board-"

type post struct {
	Text  string    `json:"text"`
	Until time.Time `json:"until"`
}

func (c *counters) boardPath(board string) string {
	return filepath.Join(filepath.Dir(c.path), boardPrefix+board)
}

// Post implements store.Board.
func (c *counters) Post(_ context.Context, board, name, text string, keepFor time.Duration) error {
	held, err := c.locks.acquire(overridesLock)
	if err != nil {
		return err
	}
	defer held.release()
	posts, err := readPosts(c.boardPath(board))
	if err != nil {
		return err
	}
	if len(posts) < store.MaxPosts || posts[name] != (post{}) {
		posts[name] = post{Text: text, Until: time.Now().Add(keepFor)}
	}
	data, _ := json.Marshal(posts) // none of its fields can fail
	return denied(c.locks.sharing.replace(c.boardPath(board), data))
}

// ReadBoard implements store.Board. It needs no lock, as Post replaces the file whole.
func (c *counters) ReadBoard(_ context.Context, board string) (texts []string, err error) {
	posts, err := readPosts(c.boardPath(board))
	for _, p := range posts {
		texts = append(texts, p.Text)
	}
	return texts, err
}

// sweepBoards deletes the boards whose posts have all expired, as those name clients in the clear.
func (d *directory) sweepBoards() {
	names, _ := fs.Glob(os.DirFS(d.path), boardPrefix+"*") // the pattern is a good one
	if len(names) == 0 {
		return
	}
	held, err := d.locks.acquire(overridesLock)
	if err != nil {
		return
	}
	defer held.release()
	for _, name := range names {
		path := filepath.Join(d.path, name)
		if posts, err := readPosts(path); err == nil && len(posts) == 0 {
			_ = os.Remove(path) // the next sweep tries again
		}
	}
}

// readPosts returns those whose time is not over.
func readPosts(path string) (map[string]post, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, denied(err)
	}
	var stored map[string]post
	_ = json.Unmarshal(data, &stored) // a damaged file is an empty board, which the next post replaces
	posts := map[string]post{}
	maps.Copy(posts, stored)
	maps.DeleteFunc(posts, func(_ string, p post) bool { return time.Now().After(p.Until) })
	return posts, nil
}
