package guard

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

// flapLines in flapWindow limit the log of a store that keeps changing its state.
const flapWindow, flapLines = time.Minute, 6

// health tells the log and the observer how the store is.
type health struct {
	log     *logbook.Log
	observe func(error)

	// present is the outage under way, and past the latest that has ended. Each may be nil.
	present, past atomic.Pointer[Outage]

	// Only changed uses these, and the breaker calls it one at a time.
	flapStart time.Time
	flaps     int
}

// Outage is a time in which the store, or a part of it, is down or full.
type Outage struct {
	// Until is zero while it lasts.
	Since, Until time.Time
	Cause        error
	// Full says that the store answers, but has no room.
	Full bool
}

// Outage returns the present one, or nil.
func (g *Store) Outage() *Outage { return g.health.present.Load() }

// LastOutage returns the latest that has ended, or nil.
func (g *Store) LastOutage() *Outage { return g.health.past.Load() }

// note logs a failure that somebody has to act on.
func (h *health) note(err error) {
	switch {
	case errors.Is(err, ErrStarved): // changed logs that
	case errors.Is(err, store.ErrBusy):
		h.log.Seldom(slog.LevelWarn, "", "requests arrive faster than the store can decide them, or their keys are being moved, "+
			"so some are counted in this process, or under deny get a 503; if that goes on, give it more capacity, or move it closer", slog.Any("error", err))
	case errors.Is(err, store.ErrSetup):
		h.log.Seldom(slog.LevelError, "", "the store will not work until its set-up is corrected", slog.Any("error", err))
	}
}

func (h *health) changed(change breaker.Change) {
	h.record(change)
	logbook.Notify(h.log, h.observe, change.Cause)

	if time.Since(h.flapStart) > flapWindow {
		h.flapStart = time.Now()
		h.flaps = 0
	}
	h.flaps++
	cause := slog.Any("error", change.Cause)
	switch {
	case h.flaps == flapLines+1:
		h.log.Warn("ratelimit: the store keeps failing and recovering; further changes are not logged for a minute", cause)
	case h.flaps > flapLines:
	case errors.Is(change.Cause, ErrStarved):
		h.log.Warn("ratelimit: the store gets no connection, so requests are counted in this process, or under deny get a 503", cause)
	case change.Condition == breaker.Down:
		h.log.Warn("ratelimit: the store is down; requests follow onStoreFailure until it is back", cause)
	case change.Condition == breaker.Full:
		h.log.Warn("ratelimit: the store is full, so requests are counted in this process; give it more room", cause)
	default:
		h.log.Info("ratelimit: the store is back")
	}
}

// record takes a store that is first down and then full, or the reverse, for one outage.
func (h *health) record(change breaker.Change) {
	outage := Outage{Since: time.Now()}
	if present := h.present.Load(); present != nil {
		outage = *present
	}
	if change.Condition == breaker.Up {
		outage.Until = time.Now()
		h.past.Store(&outage)
		h.present.Store(nil)
		return
	}
	outage.Cause = change.Cause
	outage.Full = change.Condition == breaker.Full
	h.present.Store(&outage)
}
