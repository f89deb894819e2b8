// Package prommetrics reports an engine to Prometheus.
//
// Its labels are the names of policies, the patterns of routes and a fixed set of
// outcomes, so no client can add a value.
package prommetrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/operating/series"
)

// Metrics counts what one engine does. Give the engine its Observer, and then
// register its Collector.
type Metrics struct {
	counts  series.Counts
	latency prometheus.Histogram
	down    atomic.Bool
}

// New returns metrics that are not registered anywhere.
func New() *Metrics {
	return &Metrics{latency: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "ratelimit_store_duration_seconds", Help: series.DurationHelp, Buckets: series.Buckets(),
	})}
}

// Observer returns the value for core.Config.Observer.
func (m *Metrics) Observer() core.Observer {
	return core.Observer{
		Decision:   func(e core.Event) { m.counts.Add(&e) },
		StoreCall:  func(took time.Duration) { m.latency.Observe(took.Seconds()) },
		StoreState: func(cause error) { m.down.Store(cause != nil) },
	}
}

// Collector returns all the metrics, with the keys and evictions of the engine's
// store if it can tell them.
func (m *Metrics) Collector(engine *core.Engine) prometheus.Collector { return collector{m, engine} }

type collector struct {
	*Metrics
	engine *core.Engine
}

var (
	decisions = prometheus.NewDesc("ratelimit_decisions_total", series.DecisionsHelp, []string{"policy", "route", "outcome"}, nil)
	local     = prometheus.NewDesc("ratelimit_local_decisions_total", series.LocalHelp, []string{"policy"}, nil)
	up        = prometheus.NewDesc("ratelimit_store_up", series.UpHelp, nil, nil)
	keys      = prometheus.NewDesc("ratelimit_store_keys", series.KeysHelp, nil, nil)
	evictions = prometheus.NewDesc("ratelimit_store_evictions_total", series.EvictionsHelp, nil, nil)
)

func (c collector) Describe(descriptions chan<- *prometheus.Desc) {
	c.latency.Describe(descriptions)
	for _, d := range []*prometheus.Desc{decisions, local, up, keys, evictions} {
		descriptions <- d
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	send := func(d *prometheus.Desc, kind prometheus.ValueType, n int64, labels ...string) {
		metric, err := prometheus.NewConstMetric(d, kind, float64(n), labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(d, err)
		}
		metrics <- metric
	}
	c.latency.Collect(metrics)
	byOutcome, byPolicy := c.counts.Read()
	for s, n := range byOutcome {
		send(decisions, prometheus.CounterValue, n, s.Policy, s.Route, s.Outcome)
	}
	for policy, n := range byPolicy {
		send(local, prometheus.CounterValue, n, policy)
	}
	if c.down.Load() {
		send(up, prometheus.GaugeValue, 0)
	} else {
		send(up, prometheus.GaugeValue, 1)
	}
	if stats, ok := c.engine.Stats(); ok {
		send(keys, prometheus.GaugeValue, stats.Keys)
		send(evictions, prometheus.CounterValue, stats.Evictions)
	}
}
