// Package series has the metrics that prommetrics and otelmetrics both report. It counts as
// the engine's observer, and is read only when the metrics are collected.
package series

// Metric describes one. Its name has dots, as in OpenTelemetry.
type Metric struct {
	Name, Unit, Help string
	Labels           []string
	// Gauge is false for a count that only grows.
	Gauge bool
}

// The metrics, but for the histogram of the store's duration.
var (
	Requests = &Metric{Name: "ratelimit.requests", Unit: "{request}", Labels: []string{"outcome"},
		Help: "Requests that the middlewares have checked, each counted once."}
	Decisions = &Metric{Name: "ratelimit.decisions", Unit: "{decision}", Labels: []string{"policy", "route", "outcome"},
		Help: "Checks of a request against a policy."}
	Local = &Metric{Name: "ratelimit.local_decisions", Unit: "{decision}", Labels: []string{"policy"},
		Help: "Checks made in this process's memory, because the store was down or full."}
	Bans = &Metric{Name: "ratelimit.bans", Unit: "{ban}", Labels: []string{"policy"},
		Help: "Bans that this process has started."}
	Slots = &Metric{Name: "ratelimit.slots", Unit: "{slot}", Labels: []string{"policy"}, Gauge: true,
		Help: "Concurrency slots that this process's requests hold."}
	Waiters = &Metric{Name: "ratelimit.waiters", Unit: "{request}", Gauge: true,
		Help: "Requests that are waiting in this process."}
	Backlog = &Metric{Name: "ratelimit.backlog", Unit: "{counter}", Gauge: true,
		Help: "Counters on which the store has yet to learn what an outage has hidden from it."}
	FailedReloads = &Metric{Name: "ratelimit.failed_reloads", Unit: "{reload}",
		Help: "Reloads that were refused, so that the old policies stayed."}
	Up = &Metric{Name: "ratelimit.store.up", Unit: "{status}", Gauge: true,
		Help: "0 while the store, or a part of it, is down or full, and else 1."}
	Keys = &Metric{Name: "ratelimit.store.keys", Unit: "{counter}", Gauge: true,
		Help: "Counters in the store, expired ones included until they are swept."}
	Evictions = &Metric{Name: "ratelimit.store.evictions", Unit: "{counter}",
		Help: "Live counters dropped to stay within maxKeys."}

	All = []*Metric{Requests, Decisions, Local, Bans, Slots, Waiters, Backlog, FailedReloads, Up, Keys, Evictions}
)

// DurationHelp describes the histogram.
const DurationHelp = "Time that a request waited for the store."

// Buckets returns those of the store's duration, in seconds.
func Buckets() (bounds []float64) {
	for bound := 16e-6; len(bounds) < 10; bound *= 4 {
		bounds = append(bounds, bound)
	}
	return bounds
}
