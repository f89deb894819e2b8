package core

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// quietFor is how long a message that any request could repeat stays unsaid.
const quietFor = time.Minute

// logbook is the engine's logger. It cannot panic, and can hold back repeats.
type logbook struct {
	*slog.Logger

	mu   sync.RWMutex
	said map[logTopic]time.Time
}

type logTopic struct{ topic, policy string }

func newLogbook(logger *slog.Logger) *logbook {
	if logger == nil {
		logger = slog.Default()
	}
	return &logbook{Logger: slog.New(safeHandler{logger.Handler()}), said: map[logTopic]time.Time{}}
}

// once warns of a topic once per policy, for the life of the engine.
func (l *logbook) once(topic, policy, message string, attrs ...slog.Attr) {
	l.say(slog.LevelWarn, logTopic{topic, policy}, 1<<63-1, message, attrs)
}

// seldom logs a topic at most once per quietFor and policy.
func (l *logbook) seldom(level slog.Level, topic, policy, message string, attrs ...slog.Attr) {
	l.say(level, logTopic{topic, policy}, quietFor, message, attrs)
}

func (l *logbook) say(level slog.Level, t logTopic, gap time.Duration, message string, attrs []slog.Attr) {
	l.mu.RLock()
	last, said := l.said[t]
	l.mu.RUnlock()
	if said && time.Since(last) < gap {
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
	l.LogAttrs(context.Background(), level, message, attrs...)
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
