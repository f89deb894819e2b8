package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
)

// countersCommand is what status and reset share.
type countersCommand struct {
	policyFile
	client
	Query    string `group:"The client" placeholder:"NAME=VALUE" help:"A query that it sends."`
	Endpoint string `placeholder:"'METHOD /PATTERN'" help:"A route that no exact rule names, to include the counters that it has for itself."`
}

type statusCommand struct{ countersCommand }

type resetCommand struct {
	countersCommand
	Policy []string `placeholder:"NAME" sep:"none" help:"Clear only this policy's counters. One that others share, as an organisation's, is cleared only so."`
	DryRun bool     `help:"Show what would be cleared, and change nothing."`
}

func (c *statusCommand) Run(out output) error {
	e, who, err := c.describe(false)
	if err != nil {
		return err
	}
	defer e.Close() //nolint:errcheck // nothing was written
	status, err := inspect.StatusOf(e, who)
	if err != nil {
		return err
	}
	c.forgetCustom(e, status.Counters)
	return show(out, status, func(w io.Writer) {
		if len(status.Overrides) > 0 {
			printOverrides(w, status.Overrides)
			row(w)
		}
		printCounters(w, status.Counters, "No policy counts by what was given; try --ip, --identity, --attr or --header.")
		row(w)
		for _, policy := range slices.Sorted(maps.Keys(status.LeftOut)) {
			row(w, fmt.Sprintf("Left out: %s, which counts by %s.", policy, status.LeftOut[policy]))
		}
		if len(status.LeftOut) > 0 {
			row(w, "To see those, name the client by that too: --ip, --identity, --attr, --header or --query.")
		}
		if status.Note != "" {
			row(w, status.Note)
		}
		row(w, "The rates are the file's and the overrides'. If the service has a RateFunc, that may choose another limit.")
	})
}

func (c *resetCommand) Run(out output) error {
	e, who, err := c.describe(len(c.Policy) > 0)
	if err != nil {
		return err
	}
	defer e.Close() //nolint:errcheck // the result has been reported
	cleared, kept, err := inspect.Reset(e, who, c.Policy, c.DryRun)
	if err != nil {
		return err
	}
	heading, name := "Cleared these counters, shown as they were:", "cleared"
	if c.DryRun {
		heading, name = "Without --dry-run, this would clear:", "wouldClear"
	}
	result := map[string][]inspect.Counter{name: inspect.Uses(who, cleared), "kept": inspect.Uses(who, kept)}
	c.forgetCustom(e, result[name])
	return show(out, result, func(w io.Writer) {
		if len(cleared) > 0 {
			row(w, heading)
		}
		printCounters(w, result[name], "Nothing to clear: this client has used nothing of its own.")
		for _, counter := range result["kept"] {
			row(w, fmt.Sprintf("Kept %s, as others share %s; to clear it, add --policy %[1]q.", counter.Policy, strings.Join(counter.Key, ", ")))
		}
	})
}

// describe opens the store, and returns a request of the client's. everyone allows for naming none.
func (c *countersCommand) describe(everyone bool) (*engine.Engine, *decide.Request, error) {
	named := c.IP.IsValid() || c.Identity != "" || c.Query != "" || len(c.Attr)+len(c.Header) > 0
	if !named && !everyone {
		return nil, nil, errors.New("no client was named; give --ip, --identity, --attr, --header or --query")
	}
	r, err := c.request("GET", "/?"+c.Query)
	if err != nil {
		return nil, nil, err
	}
	identity, err := c.identity()
	if err != nil {
		return nil, nil, err
	}
	opened, err := c.open()
	if err != nil {
		return nil, nil, err
	}
	e := opaque.Engine(opened)
	who := &decide.Request{Context: context.Background(), Rules: e.Rules(), Message: httpmessage.Of(r)}
	who.Addr = clientip.Unembed(clientip.Fold(c.IP.Addr))
	who.Identity = identity
	who.Identified = true
	if who.Endpoint, err = e.Rules().EndpointNamed(c.Endpoint); err != nil {
		return nil, nil, errors.Join(err, e.Close())
	}
	return e, who, nil
}

// forgetCustom drops the numbers that only the service's own algorithms can tell.
func (c *countersCommand) forgetCustom(e *engine.Engine, counters []inspect.Counter) {
	for i := range counters {
		if p, err := operate.PolicyNamed(e.Rules(), counters[i].Policy); err == nil && slices.Contains(c.Algorithm, p.Algorithm.Name) {
			counters[i].Forget("custom algorithm")
		}
	}
}

func printCounters(w io.Writer, counters []inspect.Counter, none string) {
	if len(counters) == 0 {
		row(w, none)
		return
	}
	number := func(n *int64) string {
		if n == nil {
			return "-"
		}
		return fmt.Sprint(*n)
	}
	row(w, "POLICY", "RATE", "USED", "LEFT", "STATE", "KEY")
	for _, c := range counters {
		for _, s := range c.Rows() {
			policy, state := c.Policy, s.State
			if s.Plan != "" {
				policy += ", if on " + s.Plan
				state = "then " + state
			}
			row(w, policy, cmp.Or(s.Rate, "-"), number(s.Used), number(s.Remaining), state, strings.Join(c.Key, ", "))
		}
	}
}
