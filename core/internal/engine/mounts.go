package engine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Mounts is what is known of an engine's middlewares.
type Mounts struct {
	// HTTP has the middlewares of all HTTP adapters, which can follow each other.
	HTTP    Chain
	Routers Routers
	// chains has a *Chain for each other kind of request, by its name.
	chains sync.Map

	// mu orders reloads, and the mounting of the lists that they have to check.
	mu    sync.Mutex
	lists []*LimitList
	// alike counts the lists by their text.
	alike map[string]int
}

// Chain is the middlewares that one kind of request can meet.
type Chain struct {
	// Count is the number of places where one is mounted.
	Count atomic.Int64
	// BeforeAuth and AfterAuth say that such a middleware has been made.
	BeforeAuth, AfterAuth atomic.Bool
	// Routes has as its keys those that were included for Verify.
	Routes sync.Map
}

// Chain returns that of a kind of request other than HTTP's.
func (m *Mounts) Chain(name string) *Chain {
	chain, _ := m.chains.LoadOrStore(name, new(Chain))
	return chain.(*Chain)
}

// Chains yields all but HTTP's, with their names.
func (m *Mounts) Chains(yield func(name string, chain *Chain) bool) {
	m.chains.Range(func(name, chain any) bool { return yield(name.(string), chain.(*Chain)) })
}

// LimitList is the arguments of one Limit.
type LimitList struct {
	// Site stands in for the endpoint where the router names none.
	Site *rules.Endpoint

	entries []string
	latest  atomic.Pointer[compiledList]
}

type compiledList struct {
	set  *rules.Set
	list []rules.Binding
}

// Under returns the policies that the arguments stand for under these rules.
func (l *LimitList) Under(set *rules.Set) ([]rules.Binding, error) {
	latest := l.latest.Load()
	if latest != nil && latest.set == set {
		return latest.list, nil
	}
	list, err := set.LimitList(l.entries)
	if err == nil {
		l.latest.Store(&compiledList{set, list})
	}
	return list, err
}

// MountLimit checks the arguments of a Limit, now and at each reload.
func (e *Engine) MountLimit(entries []string) (*LimitList, error) {
	m := &e.Mounts
	m.mu.Lock()
	defer m.mu.Unlock()
	l := &LimitList{entries: slices.Clone(entries)}
	if _, err := l.Under(e.Rules()); err != nil {
		return nil, err
	}
	// The site's name is part of the stored format.
	text := fmt.Sprintf("limit %q", entries)
	l.Site = rules.NewEndpoint(fmt.Sprint(text, " ", m.alike[text]))
	l.Site.Label = rules.Unmatched
	if m.alike == nil {
		m.alike = map[string]int{}
	}
	m.alike[text]++
	m.lists = append(m.lists, l)
	return l, nil
}

// MountedLimits returns the policies of every Limit.
func (e *Engine) MountedLimits() (all []rules.Binding) {
	e.Mounts.mu.Lock()
	defer e.Mounts.mu.Unlock()
	for _, l := range e.Mounts.lists {
		list, _ := l.Under(e.Rules()) // checked when it was mounted
		all = append(all, list...)
	}
	return all
}

// Reload puts other rules in force, unless a mounted Limit would break.
func (e *Engine) Reload(set *rules.Set) error {
	e.Mounts.mu.Lock()
	defer e.Mounts.mu.Unlock()
	for _, l := range e.Mounts.lists {
		if _, err := set.LimitList(l.entries); err != nil {
			return err
		}
	}
	e.InForce.Store(set)
	return nil
}
