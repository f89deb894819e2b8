package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/fleet"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

type topCommand struct {
	policyFile
	Rows int `default:"10" placeholder:"N" help:"How many of each list to print, up to 50. Each server's latest 50 bans are always printed."`
}

func (c *topCommand) Run(out output) error {
	servers, err := withEngine(c.policyFile, func(ctx context.Context, e *core.Engine) ([]fleet.Server, error) {
		return fleet.Read(ctx, opaque.Engine(e))
	})
	if err != nil {
		return err
	}
	if len(servers) == 0 {
		return errors.New("no server has posted a summary in the last 15 s; give each one's admin.New the option admin.AllServers()")
	}
	now := time.Now()
	result := struct {
		Servers []fleet.Server  `json:"servers"`
		All     journal.Summary `json:"all"`
	}{servers, fleet.Merge(servers, now)}
	return show(out, result, func(w io.Writer) {
		printServers(w, servers)
		c.printRejected(w, result.All.Clients, now)
		printBans(w, &result.All, now)
		c.printHeaviest(w, "HEAVIEST ADDRESSES", result.All.Addresses)
		c.printHeaviest(w, "HEAVIEST NETWORKS", result.All.Networks)
		c.printHeaviest(w, "HEAVIEST IDENTITIES", result.All.Identities)
	})
}

func printServers(w io.Writer, servers []fleet.Server) {
	row(w, "THE LAST HOUR", "ADMITTED", "REJECTED", "STORE")
	for i := range servers {
		s := &servers[i]
		counts := s.Requests
		counts.Add(s.Takes)
		row(w, s.Name(), fmt.Sprint(counts.Admitted), fmt.Sprint(counts.Rejected), s.Health())
	}
}

func (c *topCommand) printRejected(w io.Writer, clients []journal.Offender, now time.Time) {
	row(w)
	if len(clients) == 0 {
		row(w, "Nobody has been rejected.")
		return
	}
	row(w, "REJECTED MOST", "TIMES", "LAST BY", "WHY", "AGO")
	for _, o := range journal.First(clients, max(c.Rows, 1)) {
		row(w, nameOf(&o.Client), fmt.Sprint(o.Rejected), o.Policy, o.Why, spell.Duration(now.Sub(o.Time)))
	}
}

func printBans(w io.Writer, all *journal.Summary, now time.Time) {
	row(w)
	if len(all.Bans) == 0 {
		row(w, "No ban is known.")
		return
	}
	row(w, "BANNED", "POLICY", "ENDS IN", "COUNTED BY")
	for _, ban := range all.Bans {
		row(w, nameOf(&ban.Client), ban.Policy, spell.Duration(ban.Until.Sub(now)), strings.Join(ban.Key, ", "))
	}
	if all.BanCount > len(all.Bans) {
		row(w, fmt.Sprintf("These are the latest %d of at least %d.", len(all.Bans), all.BanCount))
	}
}

func (c *topCommand) printHeaviest(w io.Writer, heading string, all []journal.Heavy) {
	if len(all) == 0 {
		return
	}
	row(w)
	row(w, heading, "ADMITTED, ABOUT")
	for _, heavy := range journal.First(all, max(c.Rows, 1)) {
		row(w, heavy.Name, fmt.Sprint(heavy.Admitted))
	}
}

// nameOf returns all that is known of a client.
func nameOf(c *journal.Client) string {
	var parts []string
	if c.Identity != "" {
		parts = append(parts, spell.AsTyped(c.Identity))
	}
	if c.IP.IsValid() {
		parts = append(parts, c.IP.String())
	}
	return cmp.Or(strings.Join(append(parts, overrides.TypedAttrs(c.Attrs)...), ", "), "no address")
}
