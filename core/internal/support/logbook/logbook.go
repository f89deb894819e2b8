// Package logbook is the engine's logger. It cannot panic, and can hold back
// repeats of a message that any request could cause.
package logbook

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"
)

// quietFor is how long Seldom leaves a message unsaid.
const quietFor = time.Minute

// Log is safe for concurrent use.
type Log struct {
	*slog.Logger

	mu   sync.RWMutex
	said map[topic]time.Time
}

type topic struct{ message, policy string }

// New wraps a logger, or with nil the default one.
func New(logger *slog.Logger) *Log {
	if logger == nil {
		logger = slog.Default()
	}
	return &Log{Logger: slog.New(safeHandler{logger.Handler()}), said: map[topic]time.Time{}}
}

// Once logs a message once per policy, which may be "", for the life of the Log.
func (l *Log) Once(level slog.Level, policy, message string, attrs ...slog.Attr) {
	l.say(level, topic{message, policy}, math.MaxInt64, attrs)
}

// Said reports whether a message has been logged.
func (l *Log) Said(policy, message string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, said := l.said[topic{message, policy}]
	return said
}

// Seldom logs a message at most once a minute per policy.
func (l *Log) Seldom(level slog.Level, policy, message string, attrs ...slog.Attr) {
	l.say(level, topic{message, policy}, quietFor, attrs)
}

func (l *Log) say(level slog.Level, t topic, gap time.Duration, attrs []slog.Attr) {
	l.mu.RLock()
	last, said := l.said[t]
	l.mu.RUnlock()
	if said && (gap == math.MaxInt64 || time.Since(last) < gap) {
		return
	}
	l.mu.Lock()
	first := l.said[t].Equal(last)
	l.said[t] = time.Now()
	l.mu.Unlock()
	if !first {
		return
	}
	if t.policy != "" {
		attrs = append(attrs, slog.String("policy", t.policy))
	}
	l.LogAttrs(context.Background(), level, "ratelimit: "+t.message, attrs...)
}

// Notify calls an observer's function, unless it is nil, and logs a panic in it.
func Notify[T any](l *Log, observe func(T), value T) {
	if observe == nil {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			l.Seldom(slog.LevelError, "", "the observer panicked", slog.String("cause", fmt.Sprint(cause)))
		}
	}()
	observe(value)
}

// safeHandler keeps a broken log handler from costing a response.
type safeHandler struct{ slog.Handler }

func (h safeHandler) Enabled(ctx context.Context, level slog.Level) bool {
	defer func() { _ = recover() }()
	return h.Handler.Enabled(ctx, level)
}

func (h safeHandler) Handle(ctx context.Context, r slog.Record) error {
	defer func() { _ = recover() }()
	return h.Handler.Handle(ctx, r)
}
