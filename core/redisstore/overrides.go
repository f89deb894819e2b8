package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/store"
)

//go:embed overrides.lua
var overridesLua string

// maxHanging bounds the commands that were given up and have yet to end.
const maxHanging = 4

var errNoAnswer = fmt.Errorf("the server did not answer: %w", os.ErrDeadlineExceeded)

// overridesKey is part of the stored format.
func (c *counters) overridesKey() string { return c.prefix + ":v1:overrides" }

// ShardOfOverrides returns the part of a Cluster that has their list.
func (c *counters) ShardOfOverrides() int { return c.servers.of(c.overridesKey()).id }

// ReadOverrides implements store.OverrideLog. While nothing changes it runs no script.
func (c *counters) ReadOverrides(ctx context.Context, from int64) (page store.OverridePage, err error) {
	last, err := c.do(ctx, 1, "lindex", c.overridesKey(), -1)
	if errors.Is(err, redis.Nil) {
		return page, nil
	} else if err != nil {
		return page, err
	}
	text, _ := last.Text()
	if previous, ok := strings.CutPrefix(text, strconv.FormatInt(from-1, 10)+" "); ok {
		return store.OverridePage{From: from, End: from, Previous: previous}, nil
	}
	read, err := c.do(ctx, firstKey, "eval", overridesLua, 1, c.overridesKey(), "read", from)
	if err != nil {
		return page, err
	}
	lines, _ := read.StringSlice()
	if len(lines) < 2 {
		return page, classify(errForeignReply)
	}
	_, page.Previous, _ = strings.Cut(lines[1], " ")
	page.Lines = lines[2:]
	for i, line := range page.Lines {
		_, page.Lines[i], _ = strings.Cut(line, " ")
	}
	_, err = fmt.Sscan(lines[0], &page.First, &page.From, &page.End)
	return page, err
}

// WriteOverrides implements store.OverrideLog.
func (c *counters) WriteOverrides(ctx context.Context, change store.OverrideChange) (bool, error) {
	args := []any{"eval", overridesLua, 1, c.overridesKey(), "write", change.End, change.KeepFrom, change.KeepFor.Milliseconds()}
	for i, line := range change.Lines {
		args = append(args, fmt.Sprint(change.From+int64(i), " ", line))
	}
	cmd, err := c.do(ctx, firstKey, args...)
	if err != nil {
		return false, err
	}
	return cmd.Bool()
}

// do runs one command, once, within a request's patience.
func (c *counters) do(ctx context.Context, keyAt int8, args ...any) (*redis.Cmd, error) {
	if c.hanging.Add(1) > maxHanging {
		c.hanging.Add(-1)
		return nil, errNoAnswer
	}
	cmd, done := redis.NewCmd(c.servers.ctx, args...), make(chan error, 1)
	cmd.SetFirstKeyPos(keyAt)
	go func() {
		defer c.hanging.Add(-1)
		err := c.servers.mapCluster() // so that ShardOfOverrides is right, should the command hang
		if err == nil {
			err = c.servers.client.Process(c.servers.ctx, command{cmd})
		}
		done <- err
	}()
	patience := time.NewTimer(4 * c.servers.timeout)
	defer patience.Stop()
	select {
	case err := <-done:
		if err != nil && !errors.Is(err, redis.Nil) {
			err = classify(err)
		}
		return cmd, err
	case <-patience.C:
		return nil, errNoAnswer
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
