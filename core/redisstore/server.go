package redisstore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/storing/batch"
)

// A connection that has been idle for this long may have been closed.
const idleFrom = 200 * time.Millisecond

// server sends batches to one Redis.
type server struct {
	*servers
	id      int
	batcher batch.Batcher[load]
	// direct reaches this server alone, where the store's client follows a Cluster's redirections.
	direct redis.UniversalClient

	// hasScript is false until a call has run, so that the first needs no second trip.
	hasScript atomic.Bool
	sending   atomic.Int64
	// lastUsed has, for each number of calls at once, when there last were as many.
	// The pool hands out the connection that it got back last.
	lastUsed [poolSize]atomic.Int64
}

// load is the calls of a batch: one, or on a cluster one for each hash tag.
type load struct {
	calls []*call
	byTag map[string]*call
}

func (l *load) callFor(tag string) *call {
	if tag == "" && len(l.calls) > 0 {
		return l.calls[0]
	}
	if c := l.byTag[tag]; c != nil {
		return c
	}
	c := newCall()
	l.calls = append(l.calls, c)
	if tag != "" {
		if l.byTag == nil {
			l.byTag = map[string]*call{}
		}
		l.byTag[tag] = c
	}
	return c
}

// send runs a batch's calls and sets their replies. It repeats one only where
// Redis says that it lacks the script, or that another primary has the keys.
func (s *server) send(b *batch.Batch[load]) (answered bool) {
	calls := b.Load.calls
	if s.cluster != nil && !s.mapped.Load() {
		return s.sendBackToBeSorted(calls)
	}
	if s.pingsFirst {
		defer s.sending.Add(-1)
		s.dropDeadConnections(s.sending.Add(1)-1, len(calls) > 1)
	}
	var now int64
	if s.clock != nil {
		now = max(s.clock(), 1)
	}
	for _, c := range calls {
		c.seal(s.script, now, b.Writing)
	}
	answered = true
	// A Cluster's client would sort the calls by primary once more, which costs a tenth ("A
	// Cluster" in examples/bench). But the application's own may have hooks that have to see them.
	directly := s.cluster != nil && s.ownsClient
	for len(calls) > 0 && !b.GivenUp() {
		s.attempt(calls, directly)
		var reached bool
		calls, reached = s.toRepeat(calls, directly)
		answered = answered && reached
		directly = false
	}
	return answered
}

// sendBackToBeSorted learns the Cluster's primaries, so that the calls' requests can go to theirs.
func (s *server) sendBackToBeSorted(calls []*call) (answered bool) {
	err := s.mapCluster()
	for _, c := range calls {
		c.err = cmp.Or(err, errRegroup)
	}
	return err == nil
}

// dropDeadConnections pings until one answers, if the connection that the next
// call gets has been idle.
func (s *server) dropDeadConnections(othersSending int64, pipelined bool) {
	now := time.Now().UnixNano()
	if now-s.lastUsed[othersSending%poolSize].Swap(now) < int64(idleFrom) {
		return
	}
	ping := func() error { return s.direct.Ping(s.ctx).Err() }
	if pipelined { // pipelines have a pool of their own
		ping = func() error {
			_, err := s.direct.Pipelined(s.ctx, func(p redis.Pipeliner) error {
				p.Ping(s.ctx)
				return nil
			})
			return err
		}
	}
	for range poolSize {
		if !wasClosed(ping()) {
			return
		}
	}
}

func (s *server) attempt(calls []*call, directly bool) {
	client := s.client
	if directly {
		client = s.direct
	}
	withSource := func(i int) bool { return lacksScript(calls[i]) || i == 0 && !s.hasScript.Load() }
	if len(calls) == 1 {
		cmd := s.script.command(s.ctx, calls[0], withSource(0))
		_ = client.Process(s.ctx, cmd) // cmd has the error too
		calls[0].setReply(cmd.Text())
		return
	}
	pipeline, commands := client.Pipeline(), make([]command, len(calls))
	for i, c := range calls {
		commands[i] = s.script.command(s.ctx, c, withSource(i))
		_ = pipeline.Process(s.ctx, commands[i]) // this only queues it
	}
	_, _ = pipeline.Exec(s.ctx) // each command has its own error
	for i, c := range calls {
		c.setReply(commands[i].Text())
	}
}

// toRepeat returns the calls to repeat, and whether the server answered all.
func (s *server) toRepeat(calls []*call, sentDirectly bool) (again []*call, reached bool) {
	reached = true
	for _, c := range calls {
		_, refused := errors.AsType[redis.Error](c.err)
		switch {
		case c.err == nil:
			if !s.hasScript.Load() && !s.hasScript.Swap(true) {
				go s.checkEviction(s.ctx)
			}
		case lacksScript(c), sentDirectly && isRedirected(c):
			again = append(again, c)
		case redis.IsTryAgainError(c.err):
			c.err = errMoving // its requests wait for that by themselves, and hold up no others
		case redis.HasErrorPrefix(c.err, "CROSSSLOT") && c.spansHashSlots():
			s.hasHashSlots.Store(true)
			c.err = errRegroup
		case !refused:
			reached = false
		}
	}
	return again, reached
}

// checkEviction asks INFO, as hosted servers refuse CONFIG. An ACL may refuse that too.
func (s *server) checkEviction(ctx context.Context) {
	policy := s.direct.InfoMap(ctx, "memory").Item("Memory", "maxmemory_policy")
	if policy != "" && policy != "noeviction" && s.log != nil {
		s.warnEvicted.Do(func() {
			s.log.Warn("ratelimit: Redis may evict counters when it is full, which gives their clients a fresh quota; set maxmemory-policy noeviction", slog.String("maxmemory-policy", policy))
		})
	}
}

// isRedirected reports whether a primary lacks a call's keys, or has left its Cluster.
func isRedirected(c *call) bool {
	_, moved := redis.IsMovedError(c.err)
	_, moving := redis.IsAskError(c.err)
	return moved || moving || errors.Is(c.err, redis.ErrClosed)
}

func lacksScript(c *call) bool { return c.err != nil && redis.HasErrorPrefix(c.err, "NOSCRIPT") }
