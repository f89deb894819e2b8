package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/user"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// target is whom an override is about.
type target struct {
	IP       string   `name:"ip" group:"The client, by one of" placeholder:"ADDRESS" help:"An address, or a range such as 198.51.100.0/24."`
	Identity string   `group:"The client, by one of" placeholder:"ID" help:"An identity."`
	Attr     []string `group:"The client, by one of" sep:"none" placeholder:"NAME=VALUE" help:"An attribute, such as org=acme. Several mean all of them together."`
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

func (c *blockCommand) Run(out output) (err error) {
	o := core.Override{Reason: c.Reason, By: c.author()}
	if o.For, err = rate.ParseInterval(c.For); err != nil {
		return err
	}
	return put(out, c.policyFile, overrides.Block, c.target, o)
}

func (c *overrideCommand) Run(out output) (err error) {
	o := core.Override{Policy: c.Policy, Rate: c.Rate, Reason: c.Reason, By: c.author()}
	if o.For, err = rate.ParseInterval(c.For); err != nil {
		return err
	}
	return put(out, c.policyFile, overrides.Rate, c.target, o)
}

func (c *grantCommand) Run(out output) error {
	o := core.Override{Policy: c.Policy, Units: c.Units, ID: c.ID, Plan: c.Plan, Anchor: c.Anchor.at, Reason: c.Reason, By: c.author()}
	return put(out, c.policyFile, overrides.Grant, c.target, o)
}

func (c *liftCommand) Run(out output) error {
	like := core.Override{Kind: c.Kind, Policy: c.Policy, ID: c.ID}
	if err := c.fill(&like); err != nil {
		return err
	}
	lifted, err := withEngine(c.policyFile, func(ctx context.Context, e *core.Engine) ([]core.Override, error) {
		return e.Lift(ctx, like)
	})
	if err != nil {
		return err
	}
	return showOverrides(out, "lifted", "Lifted:", lifted)
}

func (c *overridesCommand) Run(out output) error {
	all, err := withEngine(c.policyFile, func(ctx context.Context, e *core.Engine) ([]core.Override, error) {
		return e.Overrides(ctx)
	})
	if err != nil {
		return err
	}
	return showOverrides(out, "overrides", "", all)
}

func (t target) fill(o *core.Override) (err error) {
	o.Identity = spell.Typed(t.Identity)
	o.Attrs, err = overrides.ParseAttrs(t.Attr)
	if err == nil && t.IP != "" {
		o.IP, err = clientip.ParseRange(t.IP)
	}
	return err
}

// author returns who makes the change, or "" if even the system cannot tell.
func (n note) author() string {
	if n.By != "" {
		return n.By
	}
	me, err := user.Current()
	if err != nil {
		return ""
	}
	return me.Username
}

func put(out output, file policyFile, kind string, t target, o core.Override) error {
	if err := t.fill(&o); err != nil {
		return err
	}
	change, err := withEngine(file, func(ctx context.Context, e *core.Engine) (operate.Change, error) {
		return operate.Put(ctx, opaque.Engine(e), kind, o)
	})
	if err != nil {
		return err
	}
	if change.Note != "" {
		defer fmt.Fprintln(os.Stderr, spell.Printable(change.Note))
	}
	return showOverrides(out, "stored", "In force on every server within 2 s:", []core.Override{change.InForce})
}

// withEngine opens a file's store for one call.
func withEngine[T any](file policyFile, call func(context.Context, *core.Engine) (T, error)) (result T, err error) {
	e, err := file.open()
	if err != nil {
		return result, err
	}
	defer e.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return call(ctx, e)
}

// showOverrides prints them under a heading, or in JSON under a name.
func showOverrides(out output, name, heading string, all []core.Override) error {
	return show(out, map[string][]core.Override{name: orEmpty(all)}, func(w io.Writer) {
		if heading != "" {
			row(w, heading)
		}
		printOverrides(w, all)
	})
}

func printOverrides(w io.Writer, all []core.Override) {
	if len(all) == 0 {
		row(w, "There are no blocks, overrides or grants.")
		return
	}
	row(w, "CLIENT", "CHANGE", "UNTIL", "BY", "REASON")
	for _, o := range all {
		row(w, overrides.Client(&o), overrides.What(&o), o.Until.Format(operate.TimeLayout), o.By, o.Reason)
	}
}
