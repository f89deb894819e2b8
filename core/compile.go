package core

import (
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/memstore"
)

// Check reports what New would refuse, as Mistakes, and returns warnings about
// what is allowed but probably not meant. It opens no store.
func (cfg Config) Check() (warnings []Mistake, err error) {
	set, err := compile(cfg)
	if err != nil {
		return nil, err
	}
	return publicMistakes(set.Warnings()), nil
}

// compile hands a configuration to package rules, which cannot see our types.
func compile(cfg Config) (*rules.Set, error) {
	if cfg.Store == nil {
		cfg.Store = memstore.Store{}
	}
	set, err := rules.Compile(rules.Spec{
		Policies: mapValues(cfg.Policies, Policy.spec), Default: cfg.Default.specs(), Routes: mapValues(cfg.Routes, List.specs),
		Store: cfg.Store, OnStoreFailure: rules.FailureMode(cfg.OnStoreFailure),
		TrustedProxies: cfg.TrustedProxies, ClientIPHeader: cfg.ClientIPHeader, ClientIP: cfg.ClientIP, IPv6Prefix: cfg.IPv6Prefix,
		Headers: rules.HeaderMode(cfg.Headers), ExemptIPs: cfg.Exempt.IPs, ExemptIdentities: cfg.Exempt.Identities, Shadow: cfg.Shadow,
		Algorithms: cfg.Algorithms, Limiters: mapValues(cfg.Limiters, limiterSpec), Source: cfg,
	})
	return set, publicError(err)
}

// configOf returns what a Set was compiled from, with the defaults filled in.
func configOf(set *rules.Set) Config {
	cfg, _ := set.Spec.Source.(Config)
	cfg.OnStoreFailure, cfg.Headers, cfg.IPv6Prefix = FailureMode(set.Spec.OnStoreFailure), HeaderMode(set.Spec.Headers), set.Spec.IPv6Prefix
	return cfg
}

func (list List) specs() []rules.PolicySpec {
	specs := make([]rules.PolicySpec, len(list))
	for i, p := range list {
		specs[i] = p.spec()
	}
	return specs
}

func (p Policy) spec() rules.PolicySpec {
	spec := rules.PolicySpec{
		Use: p.Use, Rate: p.Rate, Name: p.Name, Key: p.Key, Cost: p.Cost, Stage: string(p.Stage),
		Plans:     mapValues(p.Plans, func(plan Plan) rules.Plan { return rules.Plan(plan) }),
		Algorithm: p.Algorithm, Align: p.Align, Burst: p.Burst, MaxLockout: p.MaxLockout,
		Timezone: p.Timezone, Anchored: p.Anchored, Soft: p.Soft, Prefetch: p.Prefetch, NotifyAt: p.NotifyAt,
		Concurrent: p.Concurrent, Lease: p.Lease, Wait: p.Wait, Ban: p.Ban,
		CountStatus: p.CountStatus, Settle: p.Settle, Shadow: p.Shadow, Hidden: p.Hidden, OnStoreFailure: rules.FailureMode(p.OnStoreFailure),
	}
	if fn := p.KeyFunc; fn != nil {
		spec.KeyFunc = func(r rules.Request) (string, error) { return fn(requestOf(r)) }
	}
	if fn := p.CostFunc; fn != nil {
		spec.CostFunc = func(r rules.Request) (int64, error) { return fn(requestOf(r)) }
	}
	if fn := p.RateFunc; fn != nil {
		spec.RateFunc = func(r rules.Request) (rules.Plan, error) { plan, err := fn(requestOf(r)); return rules.Plan(plan), err }
	}
	if fn := p.SkipFunc; fn != nil {
		spec.SkipFunc = func(r rules.Request) (bool, error) { return fn(requestOf(r)), nil }
	}
	return spec
}

func limiterSpec(l Limiter) func(rules.Request) (rules.Verdict, error) {
	if l == nil {
		return nil
	}
	return func(r rules.Request) (rules.Verdict, error) {
		v, err := l.Decide(requestOf(r))
		return rules.Verdict(v), err
	}
}

func requestOf(r rules.Request) Request {
	return Request{Context: r.Context, HTTP: r.HTTP, IP: r.IP, Identity: Identity(r.Identity), Endpoint: r.Endpoint}
}

func mapValues[From, To any](from map[string]From, convert func(From) To) map[string]To {
	if from == nil {
		return nil
	}
	to := make(map[string]To, len(from))
	for name, value := range from {
		to[name] = convert(value)
	}
	return to
}
