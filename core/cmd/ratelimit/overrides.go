package main

import (
	"context"
	"errors"
	"io"
	"os/user"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// target is whom an override is about.
type target struct {
	IP       string `name:"ip" group:"The client, by one of" placeholder:"ADDRESS" help:"An address, or a range such as 198.51.100.0/24."`
	Identity string `group:"The client, by one of" placeholder:"ID" help:"An identity."`
	Attr     string `group:"The client, by one of" placeholder:"NAME=VALUE" help:"An attribute, such as org=acme."`
}

type note struct {
	Reason string `help:"Why, for other operators. No client sees it."`
	By     string `placeholder:"NAME" help:"Who makes the change. Default: this user."`
}

type length struct {
	For string `required:"" placeholder:"TIME" help:"How long it lasts, as in 30m, 1h or 7d."`
}

type blockCommand struct {
	policyFile
	target
	length
	note
}

type overrideCommand struct {
	policyFile
	Policy string `arg:"" help:"The policy's name."`
	target
	Rate string `required:"" help:"The client's rate, a number of concurrent requests, or off."`
	length
	note
}

type grantCommand struct {
	policyFile
	Policy string `arg:"" help:"The policy's name."`
	target
	Units  int64  `required:"" placeholder:"N" help:"The units to add to the current window."`
	ID     string `name:"id" help:"A name for the grant, so that repeating it counts once."`
	Plan   string `help:"The client's plan, if the plans' intervals differ."`
	Anchor anchor `placeholder:"'TIME [ZONE]'" help:"The client's anchor, if it has used nothing in this period."`
	note
}

type liftCommand struct {
	policyFile
	target
	Kind   string `enum:",block,override,grant" default:"" help:"Lift only a block, an override or a grant."`
	Policy string `placeholder:"NAME" help:"Lift only what changes this policy."`
	ID     string `name:"id" help:"Lift only this grant."`
}

type overridesCommand struct{ policyFile }

func (c *blockCommand) Run(out output) error {
	return put(out, c.policyFile, operate.Block, overrides.Override{}, c.target, c.note, c.For)
}

func (c *overrideCommand) Run(out output) error {
	return put(out, c.policyFile, operate.Override, overrides.Override{Policy: c.Policy, Rate: c.Rate}, c.target, c.note, c.For)
}

func (c *grantCommand) Run(out output) error {
	o := overrides.Override{Policy: c.Policy, Units: c.Units, ID: c.ID, Plan: c.Plan, Anchor: c.Anchor.at}
	return put(out, c.policyFile, operate.Grant, o, c.target, c.note, "")
}

func (c *liftCommand) Run(out output) error {
	like := overrides.Override{Kind: c.Kind, Policy: c.Policy, ID: c.ID}
	if err := c.fill(&like); err != nil {
		return err
	}
	return operateOn(out, c.policyFile, "lifted", "Lifted:", func(ctx context.Context, e *decide.Engine) ([]*overrides.Override, error) {
		return operate.Lift(ctx, e, like)
	})
}

func (c *overridesCommand) Run(out output) error {
	return operateOn(out, c.policyFile, "overrides", "", operate.List)
}

func (t target) fill(o *overrides.Override) (err error) {
	if o.Identity, o.Attr = t.Identity, t.Attr; t.IP != "" {
		o.IP, err = clientip.ParseRange(t.IP)
	}
	return err
}

func put(out output, file policyFile, verb operate.Verb, o overrides.Override, t target, n note, length string) (err error) {
	if length != "" {
		o.For, err = rate.ParseInterval(length)
	}
	if err = errors.Join(err, t.fill(&o)); err != nil {
		return err
	}
	if o.Reason, o.By = n.Reason, n.By; o.By == "" {
		if me, err := user.Current(); err == nil {
			o.By = me.Username
		}
	}
	return operateOn(out, file, "stored", "In force on every server within 2 s:", func(ctx context.Context, e *decide.Engine) ([]*overrides.Override, error) {
		stored, err := verb(ctx, e, o)
		return []*overrides.Override{&stored}, err
	})
}

func operateOn(out output, file policyFile, name, heading string, do func(context.Context, *decide.Engine) ([]*overrides.Override, error)) error {
	e, err := file.open()
	if err != nil {
		return err
	}
	defer e.Close() //nolint:errcheck // the result has been reported
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	all, err := do(ctx, e)
	if err != nil {
		return err
	}
	return show(out, map[string][]*overrides.Override{name: append([]*overrides.Override{}, all...)}, func(w io.Writer) {
		if heading != "" {
			row(w, heading)
		}
		printOverrides(w, all)
	})
}

func printOverrides(w io.Writer, all []*overrides.Override) {
	if len(all) == 0 {
		row(w, "There are no blocks, overrides or grants.")
		return
	}
	row(w, "CLIENT", "CHANGE", "UNTIL", "BY", "REASON")
	for _, o := range all {
		what := o.What()
		if o.ID != "" {
			what += " (id " + o.ID + ")"
		}
		row(w, o.Client(), what, o.Until.Format(inspect.TimeLayout), o.By, o.Reason)
	}
}
