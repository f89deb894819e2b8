package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
)

// Merge returns the last hour of all the servers. Each lists only its own top, so a count in a
// list may be too low.
func Merge(servers []Server, now time.Time) (all journal.Summary) {
	var addresses, networks, identities []journal.Heavy
	for i := range servers {
		s := &servers[i]
		all.Requests.Add(s.Requests)
		all.Takes.Add(s.Takes)
		minutesOld := int(max(now.Unix()/60-s.Now.Unix()/60, 0))
		for m := minutesOld; m < journal.Minutes; m++ {
			all.Minutes[m-minutesOld].Add(s.Minutes[m])
		}
		all.Clients = append(all.Clients, s.Clients...)
		all.Latest = append(all.Latest, s.Latest...)
		all.Bans = append(all.Bans, s.Bans...)
		all.BanCount = max(all.BanCount, s.BanCount)
		addresses = append(addresses, s.Addresses...)
		networks = append(networks, s.Networks...)
		identities = append(identities, s.Identities...)
	}

	all.Clients = mergeOffenders(all.Clients)
	all.Latest = mergeRejections(all.Latest, func(r *journal.Rejection) string { return fmt.Sprint(clientOf(r), r.IP, r.CounterID, r.Route, r.Why) })
	all.Latest = journal.First(all.Latest, journal.Listed)
	all.Bans = mergeRejections(all.Bans, func(r *journal.Rejection) string { return r.CounterID })
	all.BanCount = max(all.BanCount, len(all.Bans))
	all.Addresses = mergeHeavy(addresses)
	all.Networks = mergeHeavy(networks)
	all.Identities = mergeHeavy(identities)
	return all
}

// clientOf tells clients apart as a journal does.
func clientOf(r *journal.Rejection) string {
	switch {
	case r.Identity != "":
		return "identity " + r.Identity
	case r.IP.IsValid():
		return r.IP.String()
	default:
		return r.CounterID
	}
}

// fold joins the items that have the same key, and sorts them. It never returns nil.
func fold[T any](items []T, key func(*T) string, join func(a, b T) T, order func(a, b T) int) []T {
	byKey := map[string]T{}
	for _, item := range items {
		k := key(&item)
		if earlier, ok := byKey[k]; ok {
			item = join(earlier, item)
		}
		byKey[k] = item
	}
	folded := []T{}
	for _, k := range slices.Sorted(maps.Keys(byKey)) { // so that equals keep their places at a refresh
		folded = append(folded, byKey[k])
	}
	slices.SortStableFunc(folded, order)
	return folded
}

func latestFirst(a, b journal.Rejection) int { return b.Time.Compare(a.Time) }

func later(a, b journal.Rejection) journal.Rejection {
	return slices.MinFunc([]journal.Rejection{a, b}, latestFirst)
}

func mergeRejections(all []journal.Rejection, key func(*journal.Rejection) string) []journal.Rejection {
	join := func(a, b journal.Rejection) journal.Rejection {
		joined := later(a, b)
		joined.Repeats = a.Repeats + b.Repeats + 1
		return joined
	}
	return fold(all, key, join, latestFirst)
}

func mergeOffenders(all []journal.Offender) []journal.Offender {
	key := func(o *journal.Offender) string { return clientOf(&o.Rejection) }
	join := func(a, b journal.Offender) journal.Offender {
		return journal.Offender{Rejection: later(a.Rejection, b.Rejection), Rejected: a.Rejected + b.Rejected}
	}
	mostFirst := func(a, b journal.Offender) int { return cmp.Compare(b.Rejected, a.Rejected) }
	return journal.First(fold(all, key, join, mostFirst), journal.Listed)
}

func mergeHeavy(all []journal.Heavy) []journal.Heavy {
	key := func(h *journal.Heavy) string { return h.Name }
	join := func(a, b journal.Heavy) journal.Heavy {
		return journal.Heavy{Name: a.Name, Admitted: a.Admitted + b.Admitted}
	}
	mostFirst := func(a, b journal.Heavy) int { return cmp.Compare(b.Admitted, a.Admitted) }
	return journal.First(fold(all, key, join, mostFirst), journal.Listed)
}
