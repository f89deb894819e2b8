package redisstore

import (
	"context"
	_ "embed"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

//go:embed board.lua
var boardLua string

// boardKey is that of a board's list of names. Each post's key adds a colon and its name, and
// so is in the same hash slot. Both are part of the stored format.
func (c *counters) boardKey(board string) string { return c.prefix + ":v1:{" + board + "}" }

// Post implements store.Board.
func (c *counters) Post(ctx context.Context, board, name, text string, keepFor time.Duration) error {
	key := c.boardKey(board)
	_, err := c.do(ctx, firstKey, "eval", boardLua, 2, key, key+":"+name, name, text, keepFor.Milliseconds(), store.MaxPosts)
	return err
}

// ReadBoard implements store.Board.
func (c *counters) ReadBoard(ctx context.Context, board string) (texts []string, err error) {
	key := c.boardKey(board)
	listed, err := c.do(ctx, 1, "lrange", key, 0, -1)
	if err != nil {
		return nil, err
	}
	names, _ := listed.StringSlice()
	if len(names) == 0 {
		return nil, nil
	}
	args := []any{"mget"}
	for _, name := range names {
		args = append(args, key+":"+name)
	}
	read, err := c.do(ctx, 1, args...)
	if err != nil {
		return nil, err
	}
	posts, _ := read.Slice()
	for _, post := range posts {
		if text, live := post.(string); live {
			texts = append(texts, text)
		}
	}
	return texts, nil
}
