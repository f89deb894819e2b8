package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// policyFile is a file, and the names in it that only the service's code defines.
type policyFile struct {
	File      string   `arg:"" help:"The policy file."`
	Algorithm []string `group:"Names that your code registers" placeholder:"NAME" help:"A custom algorithm."`
	Limiter   []string `group:"Names that your code registers" placeholder:"NAME" help:"An own limiter."`
	Store     []string `group:"Names that your code registers" placeholder:"NAME" help:"A custom type of store."`
}

// customStore stands in for a store that only the service can open.
type customStore struct{ memstore.Store }

// options has the PostgreSQL store, and a stand-in for each of the service's own names.
func (f policyFile) options() []config.Option {
	opts := []config.Option{config.WithStore("postgres", pgstore.FromSettings)}
	for _, name := range f.Algorithm {
		a := *algorithm.FixedWindow
		a.Name = name
		a.HasBurst = true // the real one may take either option
		a.HasLockout = true
		opts = append(opts, config.WithAlgorithm(&a))
	}
	admitAll := core.LimiterFunc(func(core.Request) (core.Verdict, error) { return core.Verdict{}, nil })
	for _, name := range f.Limiter {
		opts = append(opts, config.WithLimiter(name, admitAll))
	}
	newStore := func(map[string]string) (store.Store, error) { return customStore{}, nil }
	for _, name := range f.Store {
		opts = append(opts, config.WithStore(name, newStore))
	}
	return opts
}

func (f policyFile) load(opts ...config.Option) (core.Config, error) {
	cfg, err := config.Load(f.File, append(f.options(), opts...)...)
	cfg.Logger = slog.New(slog.DiscardHandler)
	if mistakes, ok := errors.AsType[core.Mistakes](err); ok && unknownName.MatchString(mistakes.Error()) {
		err = fmt.Errorf("%w\n%s", err, standInHint)
	}
	return cfg, err
}

// open starts an engine on the file's store, if another process can reach that.
func (f policyFile) open() (*core.Engine, error) {
	cfg, err := f.load()
	if err != nil {
		return nil, err
	}
	const inProcess = "; use the admin page or the Engine's methods in the service"
	switch s := cfg.Store.(type) {
	case nil, memstore.Store:
		return nil, errors.New("the memory store's counters are inside the running service, where no other process can reach them" + inProcess + ", or use type: redis, postgres or file")
	case customStore:
		return nil, errors.New("only the service can open a custom store" + inProcess)
	case redisstore.Store:
		s.Timeout = max(s.Timeout, time.Second) // the command may run further from Redis than the service does
		cfg.Store = s
	case pgstore.Store:
		s.Timeout = max(s.Timeout, time.Second)
		cfg.Store = s
	}
	return core.New(cfg)
}

// client is who a command is about.
type client struct {
	IP       address  `name:"ip" group:"The client" placeholder:"ADDRESS" help:"Its address; for explain, that of the socket's peer."`
	Header   []string `group:"The client" short:"H" sep:"none" placeholder:"'NAME: VALUE'" help:"A header that it sends."`
	Identity string   `group:"The client" placeholder:"ID" help:"Its identity."`
	Plan     string   `group:"The client" help:"Its plan."`
	Attr     []string `group:"The client" sep:"none" placeholder:"NAME=VALUE" help:"An attribute of its identity, such as org=acme."`
	Anchor   anchor   `group:"The client" placeholder:"'TIME [ZONE]'" help:"When its billing periods began, as in '2027-01-31T09:00 Europe/Bratislava'."`
}

type address struct{ netip.Addr }

func (a *address) UnmarshalText(text []byte) (err error) {
	if a.Addr, err = netip.ParseAddr(string(text)); err != nil {
		return fmt.Errorf("%.80q is not an address; write one as 192.0.2.1, and for a network any address in it", text)
	}
	return nil
}

type anchor struct{ at time.Time }

func (a *anchor) UnmarshalText(text []byte) (err error) {
	a.at, err = period.ParseAnchor(string(text))
	return err
}

func (c client) identity() (core.Identity, error) {
	attrs, err := overrides.ParseAttrs(c.Attr)
	return core.Identity{ID: spell.Typed(c.Identity), Plan: c.Plan, Attrs: attrs, Anchor: c.Anchor.at}, err
}

func (c client) request(method, target string) (*http.Request, error) {
	if !strings.HasPrefix(target, "/") {
		return nil, fmt.Errorf("%q is not a path; start it with a slash, as in /users/7", target)
	}
	r, err := http.NewRequest(strings.ToUpper(method), "http://localhost"+target, http.NoBody)
	if err != nil {
		return nil, fmt.Errorf("%w; write the request as in: GET /users/7", err)
	}
	r.Host = ""
	if c.IP.IsValid() {
		r.RemoteAddr = netip.AddrPortFrom(c.IP.Addr, 1).String()
	}
	for _, header := range c.Header {
		name, value, found := strings.Cut(header, ":")
		if !found {
			return nil, fmt.Errorf("%q is not a header; write it as 'Name: value'", header)
		}
		name = strings.TrimSpace(name)
		value = strings.TrimSpace(value)
		r.Header.Add(name, value)
		if strings.EqualFold(name, "Host") {
			r.Host = value
		}
	}
	return r, nil
}
