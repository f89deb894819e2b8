// Package prommetrics reports an engine to Prometheus.
//
// Its labels are the names of policies, the patterns of routes and a fixed set of
// outcomes, so no client can add a value.
package prommetrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/core"
)

// Metrics counts what one engine does. Give the engine its Observer, and then
// register its Collector.
type Metrics struct {
	decisions, local *prometheus.CounterVec
	latency          prometheus.Histogram
	up               prometheus.Gauge
}

// New returns metrics that are not registered anywhere.
func New() *Metrics {
	m := &Metrics{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_decisions_total",
			Help: "Checks of a request against a policy.",
		}, []string{"policy", "route", "outcome"}),
		local: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_local_decisions_total",
			Help: "Checks made in this process's memory, because the store was down or full.",
		}, []string{"policy"}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "ratelimit_store_duration_seconds",
			Help:    "Time that a request waited for the store.",
			Buckets: prometheus.ExponentialBuckets(16e-6, 4, 10),
		}),
		up: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ratelimit_store_up",
			Help: "0 from a failed call to the store until one succeeds, and else 1.",
		}),
	}
	m.up.Set(1)
	return m
}

// Observer returns the value for core.Config.Observer.
func (m *Metrics) Observer() core.Observer {
	return core.Observer{
		Decision:  m.decided,
		StoreCall: func(took time.Duration) { m.latency.Observe(took.Seconds()) },
		StoreState: func(cause error) {
			if cause == nil {
				m.up.Set(1)
			} else {
				m.up.Set(0)
			}
		},
	}
}

func (m *Metrics) decided(e core.Event) {
	outcome := e.Outcome.String()
	if e.Outcome == core.Allowed && !e.Charged {
		outcome = "uncharged" // another policy of the stage refused
	}
	m.decisions.WithLabelValues(e.Policy, e.Route, outcome).Inc()
	if e.Local {
		m.local.WithLabelValues(e.Policy).Inc()
	}
}

// Collector returns all the metrics, with the keys and evictions of the engine's
// store if it can tell them.
func (m *Metrics) Collector(engine *core.Engine) prometheus.Collector {
	all := collectors{m.decisions, m.local, m.latency, m.up}
	if _, ok := engine.Stats(); !ok {
		return all
	}
	return append(all,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ratelimit_store_keys",
			Help: "Counters in the store, expired ones included until they are swept.",
		}, func() float64 { stats, _ := engine.Stats(); return float64(stats.Keys) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "ratelimit_store_evictions_total",
			Help: "Live counters dropped to stay within maxKeys.",
		}, func() float64 { stats, _ := engine.Stats(); return float64(stats.Evictions) }),
	)
}

type collectors []prometheus.Collector

func (all collectors) Describe(descriptions chan<- *prometheus.Desc) {
	for _, c := range all {
		c.Describe(descriptions)
	}
}

func (all collectors) Collect(metrics chan<- prometheus.Metric) {
	for _, c := range all {
		c.Collect(metrics)
	}
}
