// Package outagemodel puts random traffic to two servers on one store, under the default
// onStoreFailure, while things go wrong between them and the store.
//
// It keeps a ledger of what the clients have really used. Whenever all is well again and
// the backlogs are empty, the store has to agree with that, hold no slot, and have every
// ban that began on its own count. At no time may anybody be banned who has not breached.
package outagemodel

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	rounds         = 3
	faultsPerRound = 3
	eventsPerFault = 14

	callLimit, loginLimit, slotLimit = 6, 3, 2
	banLength                        = 300 * 24 * time.Hour
)

// Fault is something that happens to the store itself.
type Fault struct {
	Name       string
	Begin, End func()
}

// world is the servers, their clients and the ledger.
type world struct {
	*rand.Rand
	t       *testing.T
	clock   *clockwork.FakeClock
	servers [2]*server
	// witness reads the store, and has never counted anything itself.
	witness *server
	faults  []Fault

	clients []*client
	// running has the way to end each request that is under way.
	running []func()
	history strings.Builder
	// bansInTheStore has the addresses of the bans that the store has taken.
	bansInTheStore sync.Map
}

type server struct {
	*core.Engine
	link *link
}

// Run plays one seed. Without faults of the store's own, it troubles the servers' links.
func Run(t *testing.T, s store.Store, seed uint64, faults ...Fault) {
	run(t, s, openOnce(t, s), seed, faults)
}

// RunApart is Run with connections and batches of its own for each server, as in a real fleet.
func RunApart(t *testing.T, s store.Store, seed uint64, faults ...Fault) {
	open := func(env store.Env) (store.Counters, error) { return openOnce(t, s)(env) }
	run(t, s, open, seed, faults)
}

func run(t *testing.T, s store.Store, open func(store.Env) (store.Counters, error), seed uint64, faults []Fault) {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 7)), t: t, faults: faults}
	w.clock = clockwork.NewFakeClockAt(time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC))
	for i := range w.servers {
		w.servers[i] = w.startServer(s, open, "")
	}
	w.witness = w.startServer(s, open, core.FailDeny)
	t.Cleanup(w.endAll)

	for round := range rounds {
		w.addClients(round)
		for range faultsPerRound {
			w.play(eventsPerFault / 2)
			end := w.beginFault()
			w.play(eventsPerFault)
			end()
			w.note("it is over")
			w.clock.Advance(time.Second) // so that a request tries the store again
		}
		w.play(eventsPerFault / 2)
		w.endAll()
		w.check()
	}
}

// openOnce lets the servers share even a store that is in this process's memory.
func openOnce(t *testing.T, s store.Store) func(store.Env) (store.Counters, error) {
	var once sync.Once
	var counters store.Counters
	var err error
	return func(env store.Env) (store.Counters, error) {
		once.Do(func() {
			counters, err = s.Open(env)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, counters.Close()) })
		})
		return counters, err
	}
}

func (w *world) startServer(s store.Store, open func(store.Env) (store.Counters, error), mode core.FailureMode) *server {
	byIdentity := []string{"identity"}
	policies := map[string]core.Policy{"slots": {Concurrent: slotLimit, Key: byIdentity}}
	for _, a := range algorithm.Builtin() {
		rate := func(limit int) string { return fmt.Sprint(limit, "/week") }
		policies["calls-"+a.Name] = core.Policy{Rate: rate(callLimit), Algorithm: a.Name, Key: byIdentity}
		policies["tokens-"+a.Name] = core.Policy{Rate: rate(1000), Algorithm: a.Name, Key: byIdentity, Settle: true}
		login := core.Policy{Rate: rate(loginLimit), Algorithm: a.Name, CountStatus: []string{"401"}, Wait: time.Millisecond}
		if !a.HasLockout {
			login.Ban = []time.Duration{banLength}
		}
		policies["login-"+a.Name] = login
	}
	l := &link{Store: s, open: open, lost: map[string]int64{}}
	cfg := core.Config{Policies: policies, Store: l, OnStoreFailure: mode, Clock: w.clock, Logger: slog.New(slog.DiscardHandler)}
	cfg.Observer.Decision = w.noteBan
	engine, err := core.New(cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, engine.Close()) })
	return &server{Engine: engine, link: l}
}

func (w *world) note(event string) { w.history.WriteString(event + "\n") }

func (w *world) beginFault() (end func()) {
	if len(w.faults) > 0 {
		fault := w.faults[w.IntN(len(w.faults))]
		w.note("the store is " + fault.Name)
		fault.Begin()
		return fault.End
	}
	trouble := trouble(1 + w.IntN(int(troubles)-1))
	hit := [][]*server{w.servers[:], w.servers[:], w.servers[:1], w.servers[1:]}[w.IntN(4)]
	w.note(fmt.Sprint("trouble ", trouble, " for ", len(hit), " servers, the first among them: ", hit[0] == w.servers[0]))
	for _, s := range hit {
		s.link.setTrouble(trouble)
	}
	return func() {
		for _, s := range hit {
			s.link.setTrouble(none)
		}
	}
}

func (w *world) play(events int) {
	for range events {
		if len(w.running) > 0 && w.IntN(3) == 0 {
			w.end(w.IntN(len(w.running)))
			continue
		}
		c, at := w.clients[w.IntN(len(w.clients))], w.IntN(len(w.servers))
		[]func(*client, int){w.call, w.estimate, w.login, w.login, w.holdSlot}[w.IntN(5)](c, at)
	}
}

func (w *world) end(i int) {
	end := w.running[i]
	w.running = append(w.running[:i], w.running[i+1:]...)
	end()
}

func (w *world) endAll() {
	for len(w.running) > 0 {
		w.end(0)
	}
}

// check waits for the senders. No request comes to their help.
func (w *world) check() {
	for _, s := range w.servers {
		counters := opaque.Engine(s.Engine).Counters
		w.eventually("the backlog is delivered", func() bool { return counters.Backlog() == 0 && counters.Store.Healthy() })
	}
	for _, c := range w.clients {
		w.checkClient(c)
	}
}

func (w *world) eventually(what string, happened func() bool) {
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		require.True(w.t, time.Now().Before(deadline), "gave up waiting until %s, after\n%s", what, &w.history)
	}
}
