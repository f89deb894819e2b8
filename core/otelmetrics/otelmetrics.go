// Package otelmetrics reports an engine to OpenTelemetry: the metrics that
// prommetrics has, and an event on the span of a request that is rejected.
//
// Its attributes are the names of policies, the patterns of routes and a fixed set
// of outcomes, so no client can add a value.
package otelmetrics

import (
	"context"
	"slices"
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
	// common has the attributes of everything that is reported.
	common []attribute.KeyValue
}

// Option configures metrics.
type Option func(*Metrics)

// WithName adds the attribute ratelimit.engine, which tells several apart.
func WithName(name string) Option {
	return func(m *Metrics) { m.common = []attribute.KeyValue{attribute.String("ratelimit.engine", name)} }
}

// New returns metrics that report to a provider, such as otel.GetMeterProvider().
func New(provider metric.MeterProvider, opts ...Option) (m *Metrics, err error) {
	m = &Metrics{meter: provider.Meter("github.com/ratelimit/ratelimit/core/otelmetrics")}
	for _, opt := range opts {
		opt(m)
	}
	m.latency, err = m.meter.Float64Histogram("ratelimit.store.duration", metric.WithUnit("s"),
		metric.WithDescription(series.DurationHelp), metric.WithExplicitBucketBoundaries(series.Buckets()...))
	return m, err
}

// Observer returns the value for core.Config.Observer.
func (m *Metrics) Observer() core.Observer {
	common := []metric.RecordOption{metric.WithAttributes(m.common...)}
	observer := m.counts.Observer(func(took time.Duration) { m.latency.Record(context.Background(), took.Seconds(), common...) })
	observer.Decision = m.decided
	return observer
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
		), trace.WithAttributes(m.common...))
	}
}

// Register starts to report the decisions, and the state of the engine's store.
func (m *Metrics) Register(engine *core.Engine) (metric.Registration, error) {
	instruments := map[*series.Metric]metric.Int64Observable{}
	var all []metric.Observable
	for _, s := range series.All {
		instrument, err := m.instrumentFor(s)
		if err != nil {
			return nil, err
		}
		instruments[s] = instrument
		all = append(all, instrument)
	}
	return m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		m.counts.Read(engine, func(s *series.Metric, value int64, labels ...string) {
			attributes := slices.Clone(m.common)
			for i, name := range s.Labels {
				attributes = append(attributes, attribute.String("ratelimit."+name, labels[i]))
			}
			o.ObserveInt64(instruments[s], value, metric.WithAttributes(attributes...))
		})
		return nil
	}, all...)
}

func (m *Metrics) instrumentFor(s *series.Metric) (metric.Int64Observable, error) {
	if s.Gauge {
		return m.meter.Int64ObservableGauge(s.Name, metric.WithUnit(s.Unit), metric.WithDescription(s.Help))
	}
	return m.meter.Int64ObservableCounter(s.Name, metric.WithUnit(s.Unit), metric.WithDescription(s.Help))
}
