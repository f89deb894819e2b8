// Package prommetrics reports an engine to Prometheus.
//
// Its labels are the names of policies, the patterns of routes and a fixed set of
// outcomes, so no client can add a value. alerts.yaml has rules to alert by.
package prommetrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/operating/series"
)

// Metrics counts what one engine does. Give the engine its Observer, and then
// register its Collector.
type Metrics struct {
	counts       series.Counts
	labels       prometheus.Labels
	latency      prometheus.Histogram
	descriptions map[*series.Metric]*prometheus.Desc
}

// Option configures metrics.
type Option func(*Metrics)

// WithName adds the label engine, which tells several apart. Give each of them a name.
func WithName(name string) Option {
	return func(m *Metrics) { m.labels = prometheus.Labels{"engine": name} }
}

// New returns metrics that are not registered anywhere.
func New(opts ...Option) *Metrics {
	m := &Metrics{descriptions: map[*series.Metric]*prometheus.Desc{}}
	for _, opt := range opts {
		opt(m)
	}
	m.latency = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "ratelimit_store_duration_seconds", Help: series.DurationHelp, Buckets: series.Buckets(), ConstLabels: m.labels,
	})
	for _, metric := range series.All {
		name := strings.ReplaceAll(metric.Name, ".", "_")
		if !metric.Gauge {
			name += "_total"
		}
		m.descriptions[metric] = prometheus.NewDesc(name, metric.Help, metric.Labels, m.labels)
	}
	return m
}

// Observer returns the value for core.Config.Observer.
func (m *Metrics) Observer() core.Observer {
	return m.counts.Observer(func(took time.Duration) { m.latency.Observe(took.Seconds()) })
}

// Collector returns all the metrics, with the keys and evictions of the engine's
// store if it can tell them.
func (m *Metrics) Collector(engine *core.Engine) prometheus.Collector { return collector{m, engine} }

type collector struct {
	*Metrics
	engine *core.Engine
}

func (c collector) Describe(descriptions chan<- *prometheus.Desc) {
	c.latency.Describe(descriptions)
	for _, d := range c.descriptions {
		descriptions <- d
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	c.latency.Collect(metrics)
	c.counts.Read(c.engine, func(m *series.Metric, value int64, labels ...string) {
		kind := prometheus.CounterValue
		if m.Gauge {
			kind = prometheus.GaugeValue
		}
		metric, err := prometheus.NewConstMetric(c.descriptions[m], kind, float64(value), labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(c.descriptions[m], err)
		}
		metrics <- metric
	})
}
