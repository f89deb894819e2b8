// Package otelmetrics reports an engine to OpenTelemetry: the metrics that
// prommetrics has, and an event on the span of a request that is rejected.
//
// Its attributes are the names of policies, the patterns of routes and a fixed set
// of outcomes, so no client can add a value.
package otelmetrics

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/operating/series"
)

// Metrics counts what one engine does. Give the engine its Observer, and then Register the engine.
type Metrics struct {
	meter   metric.Meter
	counts  series.Counts
	latency metric.Float64Histogram
	down    atomic.Bool
}

// New returns metrics that report to a provider, such as otel.GetMeterProvider().
func New(provider metric.MeterProvider) (m *Metrics, err error) {
	m = &Metrics{meter: provider.Meter("github.com/ratelimit/ratelimit/core/otelmetrics")}
	m.latency, err = m.meter.Float64Histogram("ratelimit.store.duration", metric.WithUnit("s"),
		metric.WithDescription(series.DurationHelp), metric.WithExplicitBucketBoundaries(series.Buckets()...))
	return m, err
}

// Observer returns the value for core.Config.Observer.
func (m *Metrics) Observer() core.Observer {
	return core.Observer{
		Decision:   m.decided,
		StoreCall:  func(took time.Duration) { m.latency.Record(context.Background(), took.Seconds()) },
		StoreState: func(cause error) { m.down.Store(cause != nil) },
	}
}

func (m *Metrics) decided(e core.Event) {
	m.counts.Add(&e)
	if e.Outcome != core.Rejected && e.Outcome != core.Unavailable {
		return
	}
	if span := trace.SpanFromContext(e.Context); span.IsRecording() {
		span.AddEvent("ratelimit.rejected", trace.WithAttributes(
			attribute.String("ratelimit.policy", e.Policy),
			attribute.String("ratelimit.route", e.Route),
			attribute.String("ratelimit.outcome", e.Outcome.String()),
			attribute.Int64("ratelimit.limit", e.Limit),
			attribute.Float64("ratelimit.wait", e.Wait.Seconds()),
		))
	}
}

// Register starts to report the decisions, and the state of the engine's store.
func (m *Metrics) Register(engine *core.Engine) (metric.Registration, error) {
	decisions, err1 := m.meter.Int64ObservableCounter("ratelimit.decisions", metric.WithDescription(series.DecisionsHelp))
	local, err2 := m.meter.Int64ObservableCounter("ratelimit.local_decisions", metric.WithDescription(series.LocalHelp))
	up, err3 := m.meter.Int64ObservableGauge("ratelimit.store.up", metric.WithDescription(series.UpHelp))
	keys, err4 := m.meter.Int64ObservableGauge("ratelimit.store.keys", metric.WithDescription(series.KeysHelp))
	evictions, err5 := m.meter.Int64ObservableCounter("ratelimit.store.evictions", metric.WithDescription(series.EvictionsHelp))
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return nil, err
	}
	return m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		byOutcome, byPolicy := m.counts.Read()
		for s, n := range byOutcome {
			o.ObserveInt64(decisions, n, metric.WithAttributes(
				attribute.String("policy", s.Policy),
				attribute.String("route", s.Route),
				attribute.String("outcome", s.Outcome),
			))
		}
		for policy, n := range byPolicy {
			o.ObserveInt64(local, n, metric.WithAttributes(attribute.String("policy", policy)))
		}
		if m.down.Load() {
			o.ObserveInt64(up, 0)
		} else {
			o.ObserveInt64(up, 1)
		}
		if stats, ok := engine.Stats(); ok {
			o.ObserveInt64(keys, stats.Keys)
			o.ObserveInt64(evictions, stats.Evictions)
		}
		return nil
	}, decisions, local, up, keys, evictions)
}
