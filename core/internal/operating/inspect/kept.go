package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// This file adds to a Status what a description cannot tell, and a client's rejections do.

// AddRejections adds the counters that have rejected the client, and the overrides of all that it
// was known by. They are to be the latest first, and this server's before those of others.
func (s *Status) AddRejections(ctx context.Context, e *engine.Engine, rejections []journal.Rejection) {
	added := map[string]bool{"": true}
	for i := range rejections {
		r := &rejections[i]
		client := decide.Request{Rules: e.Rules()}
		client.Addr = r.IP
		client.Identity = api.Identity{ID: r.Identity, Attrs: r.Attrs}
		for _, o := range e.Decider.Terms.OverridesOf(&client) {
			s.AddOverride(o)
		}
		switch kept, isOwn := r.Counter.(*counter.Kept); {
		case isOwn && !added[r.CounterID]:
			s.addOwn(ctx, e, r, kept)
		case !isOwn && r.Stands(e.Time()) && !s.changedSince(r):
			s.addOthers(r, e.Time())
		}
		added[r.CounterID] = true
	}
}

// AddOverride adds one that the Status does not have yet.
func (s *Status) AddOverride(o *api.Override) {
	isIt := func(other api.Override) bool { return overrides.Same(o, &other) }
	if !slices.ContainsFunc(s.Overrides, isIt) {
		s.Overrides = append(s.Overrides, *o)
	}
}

// addOwn puts a counter in the place of one that was found by the description, as it knows the
// client's plan and the request's cost.
func (s *Status) addOwn(ctx context.Context, e *engine.Engine, r *journal.Rejection, kept *counter.Kept) {
	check, applies, err := e.Access().Recheck(ctx, kept)
	if err != nil || !applies || !check.Answered() {
		return
	}
	c := Counter{ID: r.CounterID, Policy: r.Policy, Key: r.Key, Shared: r.Shared, Kept: true, Standing: standingOf(&check, kept.Anchor())}
	if check.Source == decide.FromLocal {
		c.State += ", by this server's own count"
	}
	s.Counters = slices.DeleteFunc(s.Counters, func(other Counter) bool { return other.ID == c.ID })
	s.addFirst(c)
}

// changedSince reports whether an override or a grant has outdated a rejection.
func (s *Status) changedSince(r *journal.Rejection) bool {
	return slices.ContainsFunc(s.Overrides, func(o api.Override) bool { return o.Policy == r.Policy && o.Since.After(r.Time) })
}

// addOthers adds another server's word, unless this one can read the counter for itself.
func (s *Status) addOthers(r *journal.Rejection, now time.Time) {
	c := Counter{ID: r.CounterID, Policy: r.Policy, Key: r.Key, Shared: r.Shared, Kept: true}
	c.Rate = r.Rate
	c.Rejects = true
	c.State = fmt.Sprintf("%s at %s, for another %s as it last told the client", r.Why, r.Server, spell.Duration(r.Until.Sub(now)))
	i := slices.IndexFunc(s.Counters, func(other Counter) bool { return other.ID == c.ID })
	switch {
	case i < 0 || r.Local && !s.Counters[i].Rejects:
		s.addFirst(c)
	case !s.Counters[i].Kept:
		c = s.Counters[i]
		c.Kept = true
		s.Counters = slices.Delete(s.Counters, i, i+1)
		s.addFirst(c)
	}
}

// addFirst puts a kept counter after the other kept ones, and before the rest.
func (s *Status) addFirst(c Counter) {
	at := 0
	for at < len(s.Counters) && s.Counters[at].Kept {
		at++
	}
	s.Counters = slices.Insert(s.Counters, at, c)
	delete(s.LeftOut, c.Policy)
}

// InTheWay says in words what would reject the client now.
func (s *Status) InTheWay(now time.Time) (obstacles []string) {
	for i := range s.Overrides {
		if o := &s.Overrides[i]; o.Kind == overrides.Block {
			obstacles = append(obstacles, fmt.Sprintf("a block of %s, for another %s", overrides.Client(o), spell.Duration(o.Until.Sub(now))))
		}
	}
	for i := range s.Counters {
		c := &s.Counters[i]
		rows := c.Rows()
		first := slices.IndexFunc(rows, func(row Standing) bool { return row.Rejects })
		if first < 0 {
			continue
		}
		obstacle := fmt.Sprintf("%s (%s): %s", c.Policy, strings.Join(c.Key, ", "), rows[first].State)
		if !c.Rejects {
			obstacle += ", on some plans"
		}
		obstacles = append(obstacles, obstacle)
	}
	return obstacles
}
