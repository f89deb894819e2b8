package guard

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

// flapLines in flapWindow limit the log of a store that keeps changing its state.
const flapWindow, flapLines = time.Minute, 6

// health tells the log and the observer how the store is.
type health struct {
	log     *logbook.Log
	observe func(error)

	// down is the failure that began the present outage, or nil.
	down atomic.Pointer[Outage]

	// Only changed uses these, and the breaker calls it one at a time.
	flapStart time.Time
	flaps     int
}

// Outage is how and when the store, or a part of it, went down.
type Outage struct {
	Since time.Time
	Cause error
}

// Outage returns the present one, or nil.
func (g *Store) Outage() *Outage { return g.health.down.Load() }

// note logs a failure that somebody has to act on.
func (h *health) note(err error) {
	switch {
	case errors.Is(err, store.ErrFull):
		h.log.Seldom(slog.LevelWarn, "", "the store is full, so requests are counted in this process; give it more room", slog.Any("error", err))
	case errors.Is(err, store.ErrBusy):
		h.log.Seldom(slog.LevelWarn, "", "requests arrive faster than the store can decide them, so some are counted in this process, or under deny get a 503; "+
			"give it more capacity, or move it closer", slog.Any("error", err))
	case errors.Is(err, store.ErrSetup):
		h.log.Seldom(slog.LevelError, "", "the store will not work until its set-up is corrected", slog.Any("error", err))
	}
}

func (h *health) changed(cause error) {
	if cause == nil {
		h.down.Store(nil)
	} else {
		h.down.Store(&Outage{time.Now(), cause})
	}
	logbook.Notify(h.log, h.observe, cause)
	if time.Since(h.flapStart) > flapWindow {
		h.flapStart = time.Now()
		h.flaps = 0
	}
	h.flaps++
	switch {
	case h.flaps == flapLines+1:
		h.log.Warn("ratelimit: the store keeps failing and recovering; further changes are not logged for a minute", slog.Any("error", cause))
	case h.flaps > flapLines:
	case cause != nil:
		h.log.Warn("ratelimit: the store is down; requests follow onStoreFailure until it is back", slog.Any("error", cause))
	default:
		h.log.Info("ratelimit: the store is back")
	}
}
