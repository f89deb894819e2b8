package rules

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file has what changes a client's terms while the service runs: bans, and operators' overrides.

const maxBans = 16

// BanSalt names a policy's bans after its counters. It is part of the stored format.
var BanSalt = key.Fingerprint("ban")

// Block stands for an operator's block among the checks of a request.
var Block = &Tier{Policy: &Policy{Name: "block", Label: "block", Hidden: true, Algorithm: ban.Algorithm}}

func bans(ms *Mistakes, p *Policy, s store.Store) {
	at, lengths := p.at.field("ban"), p.Spec.Ban
	if len(lengths) == 0 {
		return
	}
	p.Bans = store.Policy{ID: p.Stored.ID ^ BanSalt, Name: p.Name}
	for i, length := range lengths {
		if length < time.Second || length > rate.MaxInterval || i >= maxBans {
			ms.add(at.index(i), "%v is out of range; list up to %d times from 1s to 366 days", length, maxBans)
		}
	}
	switch {
	case p.Concurrent || p.Spec.Soft || p.Spec.Wait > 0 && len(p.Spec.CountStatus) == 0:
		ms.add(at, "a request that finds no slot, is in overage or may wait has done no wrong; put ban on a policy without concurrent, soft and wait")
	case p.Algorithm.HasLockout && p.Algorithm.Name != "":
		ms.add(at, "%s has a penalty of its own; use fixed-window with ban, or remove ban", p.Algorithm.Name)
	case p.KeyedBy(key.Global) && len(p.Key) == 1:
		ms.add(at, "one client would get everyone banned; put ban on a policy that counts each client apart")
	}
	if err := s.Check(ban.Algorithm); err != nil {
		ms.add(at, "%v", err)
	}
}

// Overridden returns a policy at an operator's rate, or nil for off. It keeps the
// counter, and whether the client's plan is soft.
func (s *Set) Overridden(p *Policy, text string, soft bool) (*Tier, error) {
	plan := Plan{Rate: text, Soft: soft}
	if p.Concurrent && !isWord(text, "off") {
		n, err := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(text, "concurrent")), 10, 64)
		if plan = (Plan{Concurrent: n}); err != nil || n == 0 {
			return nil, fmt.Errorf("%q limits concurrent requests; give a number such as 20, or off", p.Name)
		}
	}
	t, err := s.PlanTier(p, plan)
	if mistakes, ok := errors.AsType[Mistakes](err); ok {
		return nil, errors.New(mistakes[0].Message)
	}
	if t != nil && !slices.Contains(p.counters, t.Counter) {
		return nil, fmt.Errorf("%.80q would start a fresh count, as %q has no such interval; use that of %s", text, p.Name, p.Base.Rate)
	}
	return t, nil
}

type grant struct {
	tier  *Tier
	units int64
}

// Plus returns a fixed window with more units.
func (t *Tier) Plus(units int64) *Tier {
	if t.Rule.Algorithm != algorithm.FixedWindow {
		return t
	}
	if more, ok := t.Policy.granted.Get(grant{t, units}); ok {
		return more
	}
	more := *t
	more.Rule.Limit = min(t.Rule.Limit+units, rate.MaxLimit)
	if more.Rule.Capacity = more.Rule.Limit; !t.Soft {
		more.Counted = &more.Rule
	}
	if t.Calendar != nil {
		more.Calendar = &Calendar{Period: t.Calendar.Period, Anchored: t.Calendar.Anchored}
	}
	more.Text = Describe(&more)
	return t.Policy.granted.Put(grant{t, units}, &more)
}
