// Package replay runs an access log through a configuration, on the log's own
// clock and in memory, and reports what would have happened.
//
// Three goroutines work side by side: package accesslog reads entries, a player
// decides them, and a tally adds up the results.
package replay

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/memstore"
)

// maxKeys is the counters that can be live at once before evictions bend the
// result. More would spread a usual log's over more memory, and slow it down.
const maxKeys = 4_000_000

// forwardedHeader is the only one that a log has.
const forwardedHeader = "X-Forwarded-For"

// Run replays the logs, with every user on one plan.
func Run(cfg core.Config, plan string, logs []accesslog.Source, format accesslog.Format) (*Report, error) {
	clock := &logClock{Clock: clockwork.NewRealClock()}
	engine, err := core.New(forReplay(cfg, clock))
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	set := opaque.Engine(engine).Rules()

	player := newPlayer(opaque.Engine(engine), clock, plan)
	tally := newTally(set.IPv6Prefix)
	var playErr error
	results := newPipe(tally.add)
	entries := newPipe(func(e *accesslog.Entry) { playErr = cmp.Or(playErr, player.play(e, results.next())) })
	summary, readErr := accesslog.Read(logs, format, func(e *accesslog.Entry) { *entries.next() = *e })
	entries.close()
	results.close()
	if err := errors.Join(readErr, playErr); err != nil {
		return nil, err
	}

	report := tally.report(summary, caveatsOf(set, tally.sawUser))
	report.Notes = player.doubts.notes(report.Requests, &summary)
	if note := inspect.UnknownPlan(set, plan); note != "" {
		report.Notes = append(report.Notes, note)
	}
	if report.Logged429 > 0 {
		report.NotJudged = append(report.NotJudged, caveatsOf429(set, tally.sawUser)...)
	}
	return report, nil
}

func forReplay(cfg core.Config, clock *logClock) core.Config {
	cfg.Store = memstore.Store{MaxKeys: maxKeys}
	cfg.Clock = clock
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Observer = core.Observer{}
	cfg.ClientIPHeader = forwardedHeader
	// In that header, not everyone can be trusted.
	isEveryone := func(proxy string) bool { return strings.HasSuffix(proxy, "/0") }
	cfg.TrustedProxies = slices.DeleteFunc(slices.Clone(cfg.TrustedProxies), isEveryone)
	return cfg
}
