package otelmetrics_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/otelmetrics"
)

func TestMetricsAndSpanEvents(t *testing.T) {
	reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
	metrics, err := otelmetrics.New(metric.NewMeterProvider(metric.WithReader(reader)), otelmetrics.WithName("api"))
	require.NoError(t, err)
	rig := limittest.FromConfig(t, core.Config{Policies: map[string]core.Policy{"p": {Rate: "2/minute"}}, Observer: metrics.Observer()})
	_, err = metrics.Register(rig.Engine)
	require.NoError(t, err)
	tracer := trace.NewTracerProvider(trace.WithSpanProcessor(spans)).Tracer("test")
	for i := range 3 {
		if i == 2 {
			rig.FailStore()
		}
		ctx, span := tracer.Start(t.Context(), "request")
		_, err = rig.Engine.Take(ctx, core.Subject{}, "p")
		require.NoError(t, err)
		span.End()
	}
	assert.Empty(t, spans.Ended()[1].Events())
	require.Len(t, spans.Ended()[2].Events(), 1)
	assert.Subset(t, spans.Ended()[2].Events()[0].Attributes, []attribute.KeyValue{attribute.String("ratelimit.policy", "p"), attribute.Float64("ratelimit.wait", 60)})

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	got := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		assert.NotEmpty(t, m.Unit, m.Name)
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				got[m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
			}
		case metricdata.Gauge[int64]:
			got[m.Name] = data.DataPoints[0].Value
		case metricdata.Histogram[float64]:
			got[m.Name] = int64(data.DataPoints[0].Count)
		}
	}
	assert.Subset(t, got, map[string]int64{
		"ratelimit.decisions ratelimit.engine=api,ratelimit.outcome=allowed,ratelimit.policy=p,ratelimit.route=":  2,
		"ratelimit.decisions ratelimit.engine=api,ratelimit.outcome=rejected,ratelimit.policy=p,ratelimit.route=": 1,
		"ratelimit.local_decisions ratelimit.engine=api,ratelimit.policy=p":                                       1,
		"ratelimit.store.duration": 3,
		"ratelimit.store.up":       0,
	})
}
