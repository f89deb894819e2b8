package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/rate"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// countersCommand is what status and reset share.
type countersCommand struct {
	policyFile
	client
	Query    string `group:"The client" placeholder:"NAME=VALUE" help:"A query that it sends."`
	Endpoint string `placeholder:"'METHOD /PATTERN'" help:"A route that no exact rule names, to include the counters that it has for itself."`
}

type (
	statusCommand struct{ countersCommand }
	resetCommand  struct{ countersCommand }
)

type counter struct {
	Policy   string   `json:"policy"`
	Key      []string `json:"key"`
	Limit    int64    `json:"limit"`
	Interval string   `json:"interval"`
	// Remaining is null for a custom algorithm, whose state only the service can read.
	Remaining    *int64 `json:"remaining"`
	ResetSeconds int64  `json:"resetSeconds"`
	Blocked      bool   `json:"blocked"`
	WaitSeconds  int64  `json:"waitSeconds"`
	Shared       bool   `json:"shared"`
}

func (c *statusCommand) Run(out output) error {
	counters, err := c.survey((*core.Engine).Usage)
	if err != nil {
		return err
	}
	return show(out, map[string][]counter{"counters": counters}, func(w io.Writer) {
		printCounters(w, counters, "No policy counts by what was given; try --ip, --identity, --attr or --header.")
	})
}

func (c *resetCommand) Run(out output) error {
	cleared, err := c.survey((*core.Engine).ResetAll)
	if err != nil {
		return err
	}
	return show(out, map[string][]counter{"cleared": cleared}, func(w io.Writer) {
		if len(cleared) > 0 {
			row(w, "Cleared these counters, shown as they were:")
		}
		printCounters(w, cleared, "Nothing to clear: this client has used nothing.")
	})
}

func (c *countersCommand) survey(do func(*core.Engine, context.Context, core.Subject) ([]core.Usage, error)) ([]counter, error) {
	if !c.IP.IsValid() && c.Identity+c.Query == "" && len(c.Attr)+len(c.Header) == 0 {
		return nil, errors.New("no client was named; give --ip, --identity, --attr, --header or --query")
	}
	r, err := c.request("GET", "/?"+c.Query)
	if err != nil {
		return nil, err
	}
	engine, err := c.open()
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	usage, err := do(engine, context.Background(), core.Subject{Identity: c.identity(), IP: c.IP, Endpoint: c.Endpoint, Request: r})
	counters := []counter{}
	for _, u := range usage {
		found := counter{Policy: u.Policy, Key: u.Key, Limit: u.Limit, Interval: rate.SpellInterval(u.Interval), Shared: u.Shared}
		if !slices.Contains(c.Algorithm, u.Algorithm) {
			found.Remaining, found.Blocked, found.ResetSeconds, found.WaitSeconds = &u.Remaining, u.Outcome == core.Rejected, seconds(u.Reset), seconds(u.Wait)
		}
		counters = append(counters, found)
	}
	return counters, err
}

func (c *countersCommand) open() (*core.Engine, error) {
	cfg, err := c.load()
	if err != nil {
		return nil, err
	}
	const inProcess = "; call Engine.Usage or Engine.ResetAll in the service"
	switch s := cfg.Store.(type) {
	case nil, memstore.Store:
		return nil, errors.New("the memory store's counters are inside the running service, where no other process can reach them" + inProcess + ", or use type: redis or type: file")
	case customStore:
		return nil, errors.New("only the service can open a custom store" + inProcess)
	case redisstore.Store:
		s.Timeout = max(s.Timeout, 5*time.Second) // a person can wait longer than a request
		cfg.Store = s
	}
	return core.New(cfg)
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func printCounters(w io.Writer, counters []counter, none string) {
	if len(counters) == 0 {
		row(w, none)
		return
	}
	row(w, "POLICY", "RATE", "LEFT", "STATE", "KEY")
	for _, c := range counters {
		left, state := "?", "custom algorithm"
		if c.Remaining != nil {
			left, state = fmt.Sprint(*c.Remaining), "unused"
		}
		if c.Blocked {
			state = fmt.Sprint("blocked for ", time.Duration(c.WaitSeconds)*time.Second)
		} else if c.ResetSeconds > 0 {
			state = fmt.Sprint("more in ", time.Duration(c.ResetSeconds)*time.Second)
		}
		row(w, c.Policy, fmt.Sprint(c.Limit, "/", c.Interval), left, state, strings.Join(c.Key, ", "))
	}
}
