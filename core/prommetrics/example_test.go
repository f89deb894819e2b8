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
	for _, family := range families {
		if family.GetName() == "ratelimit_decisions_total" {
			allowed := family.GetMetric()[0]
			fmt.Println(allowed.GetLabel()[0].GetValue(), allowed.GetCounter().GetValue())
		}
	}
	// Output: allowed 1
}
