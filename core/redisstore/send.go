package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// migrationPause is the wait before a call is repeated whose slot is moving.
const migrationPause = 10 * time.Millisecond

// send runs the calls and sets their replies. It repeats one only where Redis
// says that it did not run it.
func (c *counters) send(ctx context.Context, calls []*call) {
	var now int64
	if c.env.ClockSet {
		now = max(c.env.Now(), 1)
	}
	for _, call := range calls {
		call.seal(c.script, now)
	}
	for len(calls) > 0 && ctx.Err() == nil {
		c.attempt(ctx, calls)
		var again []*call
		var moving, unreachable bool
		for _, call := range calls {
			switch _, answered := errors.AsType[redis.Error](call.err); {
			case call.err == nil:
			case lacksScript(call):
				again = append(again, call)
			case redis.IsTryAgainError(call.err):
				again, moving = append(again, call), true
			case !answered:
				unreachable = true
			}
		}
		if unreachable && c.cluster != nil {
			c.cluster.ReloadState(ctx) // without retries, go-redis would look for a new primary after a minute
		}
		if calls = again; moving {
			time.Sleep(migrationPause)
		}
	}
}

func (c *counters) attempt(ctx context.Context, calls []*call) {
	client := *c.client.Load()
	if call := calls[0]; len(calls) == 1 {
		cmd := c.script.command(ctx, call, lacksScript(call))
		_ = client.Process(ctx, cmd) // cmd has the error too
		call.reply, call.err = cmd.Slice()
		return
	}
	pipeline, commands := client.Pipeline(), make([]command, len(calls))
	for i, call := range calls {
		commands[i] = c.script.command(ctx, call, lacksScript(call))
		_ = pipeline.Process(ctx, commands[i]) // this only queues it
	}
	_, _ = pipeline.Exec(ctx) // each command has its own error
	for i, call := range calls {
		call.reply, call.err = commands[i].Slice()
	}
}

func lacksScript(c *call) bool { return c.err != nil && redis.HasErrorPrefix(c.err, "NOSCRIPT") }
