package prommetrics_test

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/prommetrics"
)

func Example() {
	metrics, registry := prommetrics.New(), prometheus.NewRegistry()
	engine, _ := core.New(core.Config{Policies: map[string]core.Policy{"jobs": {Rate: "5/hour"}}, Observer: metrics.Observer()})
	registry.MustRegister(metrics.Collector(engine))

	_, _ = engine.Take(context.Background(), core.Subject{}, "jobs")
	families, _ := registry.Gather()
	fmt.Println(families[0].GetName(), families[0].GetMetric()[0].GetCounter().GetValue())
	// Output: ratelimit_decisions_total 1
}
