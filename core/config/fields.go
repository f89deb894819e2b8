package config

import (
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/core"
)

func (d *decoder) config(root value) (cfg core.Config) {
	root.line = root.node.Line
	d.fields(root, d.configFields(&cfg))
	return cfg
}

func (d *decoder) configFields(cfg *core.Config) fieldSet {
	return fieldSet{
		"store":          func(v value) { cfg.Store = d.store(v) },
		"onStoreFailure": func(v value) { cfg.OnStoreFailure = core.FailureMode(d.text(v)) },
		"trustedProxies": func(v value) { cfg.TrustedProxies = d.texts(v) },
		"clientIPHeader": func(v value) { cfg.ClientIPHeader = d.text(v) },
		"ipv6Prefix":     func(v value) { cfg.IPv6Prefix = int(d.number(v)) },
		"headers":        func(v value) { cfg.Headers = core.HeaderMode(d.text(v)) },
		"shadow":         func(v value) { cfg.Shadow = d.flag(v) },
		"default":        func(v value) { cfg.Default = d.list(v) },
		"exempt": func(v value) {
			d.fields(v, fieldSet{
				"ips":        func(v value) { cfg.Exempt.IPs = d.texts(v) },
				"identities": func(v value) { cfg.Exempt.Identities = d.texts(v) },
			})
		},
		"policies": func(v value) {
			cfg.Policies = map[string]core.Policy{}
			d.named(v, func(name string, v value) {
				if v.mapping() {
					cfg.Policies[name] = d.policy(v)
				} else {
					cfg.Policies[name] = core.Policy{Rate: d.text(v)}
				}
			})
		},
		"routes": func(v value) {
			cfg.Routes = map[string]core.List{}
			d.named(v, func(rule string, v value) { cfg.Routes[rule] = d.list(v) })
		},
	}
}

func (d *decoder) list(v value) (list core.List) {
	for _, item := range d.items(v) {
		if item.mapping() {
			list = append(list, d.policy(item))
		} else {
			list = append(list, core.Policy{Use: d.text(item)})
		}
	}
	d.refuseGroupedDigits(v)
	return list
}

// refuseGroupedDigits catches [1,000/day], which YAML has already read as two items.
func (d *decoder) refuseGroupedDigits(list value) {
	items := d.items(list)
	for i, item := range items[:max(len(items)-1, 0)] {
		if item.node.ShortTag() == "!!int" {
			d.fail(item, "%.80q is ambiguous, as a comma separates items; write numbers without one, as in 1000/day", item.node.Value+","+items[i+1].node.Value)
			d.ignore(items[i+1])
		}
	}
}

// policySource is a policy as the file may spell it.
type policySource struct {
	core.Policy
	limit    int64
	interval string
	// hardPlans are the places of soft: false.
	hardPlans []value
}

func (d *decoder) policy(v value) core.Policy {
	var p policySource
	before := len(d.mistakes)
	d.fields(v, d.policyFields(&p))
	rate := value{path: append(slices.Clip(v.path), "rate"), line: v.line}
	switch {
	case p.Rate == "" && p.limit > 0 && p.interval != "":
		p.Rate = fmt.Sprintf("%d/%s", p.limit, p.interval)
	case p.Rate == "" && len(d.mistakes) > before:
		d.ignore(rate) // it is probably the field that was misspelt
	case p.limit > 0 || p.interval != "":
		d.fail(rate, "give either rate, or both limit and interval")
	}
	if p.Soft {
		for _, plan := range p.hardPlans {
			d.fail(plan, "a soft policy is soft on every plan; move soft: true to the plans that have it")
		}
	}
	return p.Policy
}

func (d *decoder) policyFields(p *policySource) fieldSet {
	return fieldSet{
		"use":            func(v value) { p.Use = d.text(v) },
		"rate":           func(v value) { p.Rate = d.text(v) },
		"limit":          func(v value) { p.limit = d.number(v) },
		"interval":       func(v value) { p.interval = d.text(v) },
		"name":           func(v value) { p.Name = d.text(v) },
		"key":            func(v value) { p.Key = d.texts(v) },
		"cost":           func(v value) { p.Cost = d.number(v) },
		"stage":          func(v value) { p.Stage = core.When(d.text(v)) },
		"algorithm":      func(v value) { p.Algorithm = d.text(v) },
		"align":          func(v value) { p.Align = d.flag(v) },
		"burst":          func(v value) { p.Burst = d.number(v) },
		"maxLockout":     func(v value) { p.MaxLockout = d.duration(v) },
		"timezone":       func(v value) { p.Timezone = d.text(v) },
		"prefetch":       func(v value) { p.Prefetch = d.flag(v) },
		"anchored":       func(v value) { p.Anchored = d.flag(v) },
		"soft":           func(v value) { p.Soft = d.flag(v) },
		"notifyAt":       func(v value) { p.NotifyAt = d.percentages(v) },
		"concurrent":     func(v value) { p.Concurrent = d.number(v) },
		"lease":          func(v value) { p.Lease = d.duration(v) },
		"wait":           func(v value) { p.Wait = d.duration(v) },
		"countStatus":    func(v value) { p.CountStatus = d.texts(v) },
		"settle":         func(v value) { p.Settle = d.flag(v) },
		"shadow":         func(v value) { p.Shadow = d.flag(v) },
		"hidden":         func(v value) { p.Hidden = d.flag(v) },
		"onStoreFailure": func(v value) { p.OnStoreFailure = core.FailureMode(d.text(v)) },
		"ban": func(v value) {
			for _, item := range d.items(v) {
				p.Ban = append(p.Ban, d.duration(item))
			}
		},
		"plans": func(v value) {
			p.Plans = map[string]core.Plan{}
			d.named(v, func(name string, v value) { p.Plans[name] = d.plan(v, p) })
		},
	}
}

func (d *decoder) plan(v value, of *policySource) (plan core.Plan) {
	if !v.mapping() {
		return core.Plan{Rate: d.text(v)}
	}
	d.fields(v, fieldSet{
		"rate":       func(v value) { plan.Rate = d.text(v) },
		"burst":      func(v value) { plan.Burst = d.number(v) },
		"concurrent": func(v value) { plan.Concurrent = d.number(v) },
		"soft": func(v value) {
			plan.Soft = d.flag(v)
			if !plan.Soft {
				of.hardPlans = append(of.hardPlans, v)
			}
		},
	})
	return plan
}
