package rules

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file checks the options wait, notifyAt, prefetch and ban.

const (
	maxWait    = time.Minute
	maxPercent = 1000
	maxShares  = 16
	maxBans    = 16
)

// banSalt names a policy's bans after its counters. It is part of the stored format.
var banSalt = key.Fingerprint("ban")

func checkWait(ms *mistakes, p *Policy) {
	if wait := p.Spec.Wait; wait < 0 || wait > maxWait {
		ms.add(p.at.field("wait"), "%v is out of range; use at most 1m", wait)
	}
}

func checkNotices(ms *mistakes, p *Policy, s store.Store) {
	at, shares := p.at.field("notifyAt"), p.Spec.NotifyAt
	if len(shares) > maxShares || len(shares) > 0 && p.Kind == Slots {
		ms.add(at, "notifyAt takes up to %d shares of a rate; shorten the list, or remove it", maxShares)
	}
	for i, percent := range shares {
		if percent < 1 || percent > maxPercent {
			ms.add(at.index(i), "%d%% is out of range; use 1%% to %d%%", percent, maxPercent)
		}
	}
	if err := s.Check(notice.Algorithm); err != nil && len(shares) > 0 {
		ms.add(at, "%v", err)
	}
}

func checkPrefetch(ms *mistakes, p *Policy) {
	if !p.Spec.Prefetch {
		return
	}
	at := p.at.field("prefetch")
	needsExactCount := p.Open() || p.Spec.Soft || p.HasBan() || len(p.Spec.NotifyAt) > 0
	if !p.canBe(algorithm.FixedWindow) {
		ms.add(at, "only a fixed window can be charged in advance; use fixed-window, or remove prefetch")
	} else if needsExactCount {
		ms.add(at, "countStatus, settle, soft, notifyAt and ban need the store's exact count at each request; remove them, or prefetch")
	}
}

// tellsClientsApart reports false for a part of a key that all clients of a route or a site share.
func tellsClientsApart(part key.Part) bool {
	return part.Kind.Traits().Breadth != store.Everyone && part.Kind != key.Host
}

func checkBan(ms *mistakes, p *Policy, s store.Store) {
	if !p.HasBan() {
		return
	}
	p.Bans = store.Policy{ID: p.Stored.ID ^ banSalt, Name: p.Name}

	at := p.at.field("ban")
	for i, length := range p.Spec.Ban {
		if length < time.Second || length > rate.MaxInterval || i >= maxBans {
			ms.add(at.index(i), "%v is out of range; list up to %d times from 1s to 366 days", length, maxBans)
		}
	}
	waitsForRoom := p.Spec.Wait > 0 && len(p.Spec.CountStatus) == 0
	switch {
	case p.Kind == Slots || p.Spec.Soft || waitsForRoom:
		ms.add(at, "a request that finds no slot, is in overage or may wait has done no wrong; put ban on a policy without concurrent, soft and wait")
	case p.Algorithm.HasLockout && p.Algorithm != unknownAlgorithm:
		ms.add(at, "%s has a penalty of its own; use fixed-window with ban, or remove ban", p.Algorithm.Name)
	case !slices.ContainsFunc(p.Key, tellsClientsApart):
		ms.add(at, "one client would get everyone banned; put ban on a policy that counts each client apart")
	}
	if err := s.Check(ban.Algorithm); err != nil {
		ms.add(at, "%v", err)
	}
}
