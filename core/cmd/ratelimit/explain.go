package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/explain"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
)

type explainCommand struct {
	policyFile
	Method string `arg:"" help:"The request's method."`
	Path   string `arg:"" help:"The request's path, with any query."`
	client
}

func (c *explainCommand) Run(out output) error {
	c.IP.Addr = cmp.Or(c.IP.Addr, netip.MustParseAddr("192.0.2.1"))
	r, err := c.request(c.Method, c.Path)
	if err != nil {
		return err
	}
	cfg, err := c.load(config.WithoutStore())
	if err != nil {
		return err
	}
	engine, err := core.New(cfg)
	if err != nil {
		return err
	}
	defer engine.Close()
	identity, err := c.identity()
	if err != nil {
		return err
	}
	x, err := explain.Request(opaque.Engine(engine), r, identity)
	if err != nil {
		return err
	}
	return show(out, x, func(w io.Writer) {
		printExplanation(w, x)
		row(w)
		if note := inspect.UnknownPlan(opaque.Engine(engine).Rules(), c.Plan); note != "" {
			row(w, note)
		}
		row(w, "This is the file alone; status shows a client's use, blocks, overrides and bans.")
	})
}

func printExplanation(w io.Writer, x *explain.Explanation) {
	row(w, "Rule:", cmp.Or(strings.Join(x.Rules, " and "), "none"))
	row(w, "Why:", x.Why)
	for _, rule := range slices.Sorted(maps.Keys(x.Outranked)) {
		row(w, "Not:", rule+", as "+x.Outranked[rule])
	}
	row(w, "Client:", fmt.Sprintf("%s (%s)", x.Client, x.Source))
	fmt.Fprintln(w)
	if len(x.Policies) == 0 {
		row(w, "Nothing limits this request.")
		return
	}
	row(w, "POLICY", "STAGE", "RATE", "ALGORITHM", "COST", "KEY")
	for _, p := range x.Policies {
		key := strings.Join(p.Key, ", ")
		if p.Skipped != "" {
			key = "not charged: " + p.Skipped
		}
		if p.Soft {
			p.Rate += ", soft"
		}
		if !p.PeriodEnd.IsZero() {
			p.Rate += ", until " + p.PeriodEnd.Format(operate.TimeLayout)
		}
		if p.Wait != "" {
			p.Rate += ", waits up to " + p.Wait
		}
		if p.Shadow {
			p.Policy += " (shadow)"
		}
		row(w, p.Policy, string(p.Stage), cmp.Or(p.Rate, "-"), cmp.Or(p.Algorithm, "own limiter"), fmt.Sprint(p.Cost), key)
	}
}
