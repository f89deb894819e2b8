package outagemodel

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

// trouble is what a link does to the calls that pass it.
type trouble int

const (
	none          trouble = iota
	refuses               // nothing reaches the store
	losesRequests         // nothing reaches it, but the server cannot tell
	losesReplies          // everything does, but the server cannot tell
	freezes               // everything does once the trouble ends, and then gets its reply
	full                  // the store can only be read
	troubles
)

var errConnection = errors.New("the connection has broken")

// link is one server's way to a store that several share. It is a store.Store itself.
type link struct {
	store.Store
	// open opens the shared store, once for all links.
	open func(store.Env) (store.Counters, error)

	mu      sync.Mutex
	trouble trouble
	// frozen has the calls that will run when the trouble ends.
	frozen []func()
	// lost has, by policy, the units of the calls whose replies never came.
	lost map[string]int64
}

func (*link) KeepsLeases() {}

func (l *link) Open(env store.Env) (store.Counters, error) {
	counters, err := l.open(env)
	linked := linkedCounters{link: l, counters: counters}
	if timed, ok := counters.(store.Timed); ok {
		return timedCounters{linkedCounters: linked, Timed: timed}, err
	}
	return linked, err
}

func (l *link) setTrouble(t trouble) {
	l.mu.Lock()
	frozen := l.frozen
	l.frozen = nil
	l.trouble = t
	l.mu.Unlock()
	for _, run := range frozen {
		run()
	}
}

func (l *link) lostOf(policy string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost[policy]
}

// loseIfUnknown counts an op's units as lost, if err leaves its outcome open.
func (l *link) loseIfUnknown(op *store.Op, err error) {
	if store.MayHaveRun(err) && op.Policy != nil && op.Rule.Algorithm.Name != "concurrent" {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lost[op.Policy.Name] += max(op.Cost, -op.Cost)
	}
}

type linkedCounters struct {
	link     *link
	counters store.Counters
}

type timedCounters struct {
	linkedCounters
	store.Timed
}

func (linkedCounters) Close() error { return nil }

func (c linkedCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	err := c.applyOrFail(ctx, verb, ops)
	for i := range ops {
		if err != nil {
			ops[i].Err = err
		}
		c.watchForLoss(&ops[i])
	}
	return nil
}

func (c linkedCounters) watchForLoss(op *store.Op) {
	late, ok := errors.AsType[*store.Late](op.Err)
	if !ok {
		c.link.loseIfUnknown(op, op.Err)
		return
	}
	sent := *op
	op.Err = &store.Late{Cause: late.Cause, Await: func(ctx context.Context) (int64, error) {
		stamp, err := late.Await(ctx)
		c.link.loseIfUnknown(&sent, err)
		return stamp, err
	}}
}

func (c linkedCounters) applyOrFail(ctx context.Context, verb store.Verb, ops []store.Op) error {
	c.link.mu.Lock()
	trouble := c.link.trouble
	if trouble == freezes {
		c.link.frozen = append(c.link.frozen, c.freeze(verb, ops))
	}
	c.link.mu.Unlock()

	switch {
	case trouble == freezes:
		return nil
	case trouble == refuses:
		return store.ErrNotRun
	case trouble == losesRequests:
		return errConnection
	case trouble == full && (verb == store.Take || verb == store.Adjust):
		return store.ErrFull
	}
	err := c.counters.Apply(ctx, verb, ops)
	if trouble == losesReplies {
		return errConnection
	}
	return err
}

// freeze fails the ops as late, and returns the function that runs them after all.
func (c linkedCounters) freeze(verb store.Verb, ops []store.Op) (run func()) {
	late := slices.Clone(ops)
	ran := make(chan struct{})
	var failure error
	for i := range ops {
		late[i].Key = slices.Clone(ops[i].Key)
		late[i].Rule = new(*ops[i].Rule)
		ops[i].Err = &store.Late{Cause: errors.New("the store has not answered"), Await: func(ctx context.Context) (int64, error) {
			select {
			case <-ctx.Done():
				return 0, ctx.Err()
			case <-ran:
				return late[i].Outcome.Stamp, errors.Join(failure, late[i].Err, uncharged(verb, late, &late[i].Outcome))
			}
		}}
	}
	return func() {
		failure = c.counters.Apply(context.Background(), verb, late)
		close(ran)
	}
}

// uncharged returns store.ErrNotRun for an op of a Take that has not been charged.
func uncharged(verb store.Verb, call []store.Op, out *algorithm.Outcome) error {
	if verb == store.Take && (!out.Allowed || guard.Rejects(call)) {
		return store.ErrNotRun
	}
	return nil
}
