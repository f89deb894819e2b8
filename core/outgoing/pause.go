package outgoing

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/store"
)

// maxPause keeps a receiver from stopping our calls for good.
const maxPause = time.Hour

// waitToCall is Engine.Wait for an outgoing call. It also waits out a pause that heed has
// begun for the subject's ID, on any server.
func waitToCall(ctx context.Context, engine *core.Engine, s core.Subject, policies []string) (core.Decision, error) {
	if len(policies) > 0 { // naming none stays an error
		policies = append(slices.Clip(policies), rules.PauseEntry)
	}
	return engine.Wait(ctx, s, policies...)
}

// isPaused reports whether a pause is among the causes of a rejection by waitToCall.
func isPaused(d core.Decision) bool {
	result := opaque.Result(&d)
	for i := range result.Len() {
		if ch := result.At(i); ch.Tier.Policy.Kind == rules.Pause && ch.Violated() {
			return true
		}
	}
	return false
}

// heed begins a pause for the subject's ID, if a response is a 429 or a 503 with a Retry-After.
func heed(ctx context.Context, engine *core.Engine, s core.Subject, res *http.Response) {
	if res.StatusCode != http.StatusTooManyRequests && res.StatusCode != http.StatusServiceUnavailable {
		return
	}
	e := opaque.Engine(engine)
	if pause := retryAfter(res.Header.Get("Retry-After"), e.Time()); pause > 0 {
		beginPause(ctx, e.Counters, s.Identity.ID, min(pause, maxPause))
	}
}

// beginPause holds an identity's calls back for some time from now, unless they are for longer already.
func beginPause(ctx context.Context, counters *counting.Counters, identity string, length time.Duration) {
	policy := rules.PausePolicy
	op := &counting.Op{Status: counting.Stored, Op: store.Op{
		Counter: policy.Base.Counter,
		Key:     key.AppendText(nil, identity),
		Policy:  &policy.Stored,
		Rule:    &policy.Base.Rule,
		Cost:    length.Microseconds(),
	}}
	_ = counters.Adjust(ctx, []*counting.Op{op}) // it fails only once the engine is closed
}

// retryAfter reads seconds or a date. Anything else gives zero.
func retryAfter(text string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return date.Sub(now)
	}
	return 0
}
