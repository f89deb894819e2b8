package outagemodel

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
)

// client has its lines of the ledger. All its rates go by one algorithm.
type client struct {
	core.Subject
	algorithm *algorithm.Algorithm
	// guesses says that some of its passwords are wrong.
	guesses bool

	// calls and slots are by server.
	calls, slots     [2]int64
	tokens, failures int64
	// toldOfABan says that a server has announced one, even if only on its local count.
	toldOfABan bool
}

func (c *client) policy(kind string) string { return kind + "-" + c.algorithm.Name }

// addClients replaces the clients. They are few, so that their requests meet.
func (w *world) addClients(round int) {
	w.clients = nil
	for i := range 2 {
		c := &client{algorithm: algorithm.Builtin()[w.IntN(len(algorithm.Builtin()))], guesses: i == 1}
		c.IP = netip.AddrFrom4([4]byte{192, 0, byte(round), byte(i)})
		c.Identity.ID = fmt.Sprint(c.IP, " ", c.algorithm.Name)
		w.clients = append(w.clients, c)
	}
}

func (w *world) noteAbout(c *client, at int, what string) {
	w.note(fmt.Sprint(c.Identity.ID, " at server ", at, ": ", what))
}

func (w *world) take(c *client, at int, cost int64, policy string) core.Decision {
	subject := c.Subject
	subject.Cost = cost
	d, err := w.servers[at].Take(w.t.Context(), subject, policy)
	require.NoError(w.t, err)
	w.noteAbout(c, at, fmt.Sprint("takes ", cost, " of ", policy, ": ", d.Outcome, describe(d)))
	return d
}

func describe(d core.Decision) (text string) {
	for q := range d.Quotas() {
		text += fmt.Sprint(", used ", q.Used, ", local ", q.Local)
	}
	return text
}

// call is a plain charge. In an outage each server may allow all that is left, but no more.
func (w *world) call(c *client, at int) {
	policy := c.policy("calls")
	if w.take(c, at, 1, policy).Allowed() {
		c.calls[at]++
	}
	require.LessOrEqual(w.t, c.calls[at], callLimit+w.lost(policy), "a quota was renewed, after\n%s", &w.history)
}

// lost returns the units of a policy's calls whose replies never came. Those may be left
// out of its count, in the client's favour.
func (w *world) lost(policy string) int64 {
	return w.servers[0].link.lostOf(policy) + w.servers[1].link.lostOf(policy)
}

// estimate is a charge that is settled or cancelled when its request ends.
func (w *world) estimate(c *client, at int) {
	estimate := 1 + w.Int64N(5)
	d := w.take(c, at, estimate, c.policy("tokens"))
	require.True(w.t, d.Allowed(), &w.history)
	total := w.Int64N(8)
	w.running = append(w.running, func() {
		w.noteAbout(c, at, fmt.Sprint("settles ", estimate, " at ", total))
		c.tokens += total
		if total == 0 {
			require.NoError(w.t, d.Cancel(w.t.Context()))
		} else {
			require.NoError(w.t, d.Settle(w.t.Context(), total))
		}
	})
}

func (w *world) holdSlot(c *client, at int) {
	d := w.take(c, at, 1, "slots")
	if !d.Allowed() {
		return
	}
	c.slots[at]++
	require.LessOrEqual(w.t, c.slots[at], int64(slotLimit), &w.history)
	w.running = append(w.running, func() {
		w.noteAbout(c, at, "frees a slot")
		c.slots[at]--
		d.Release(w.t.Context())
	})
}

// login is a request whose handler goes on until the world ends it.
func (w *world) login(c *client, at int) {
	entered, answered := make(chan struct{}), make(chan struct{})
	status := make(chan int)
	handler := refadapter.Wrap(adapter.Limit(w.servers[at].Engine, c.policy("login")), nil, nil, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		close(entered)
		rw.WriteHeader(<-status)
	}))
	request, response := httptest.NewRequest(http.MethodPost, "/login", http.NoBody), httptest.NewRecorder()
	request.RemoteAddr = netip.AddrPortFrom(c.IP, 1).String()
	go func() {
		defer close(answered)
		handler.ServeHTTP(response, request)
	}()

	select {
	case <-answered:
		w.rejectedLogin(c, at, response)
	case <-entered:
		w.noteAbout(c, at, "begins a login")
		verdict := http.StatusOK
		if c.guesses && w.IntN(4) > 0 {
			verdict = http.StatusUnauthorized
		}
		w.running = append(w.running, func() {
			w.noteAbout(c, at, fmt.Sprint("ends a login with ", verdict))
			if verdict != http.StatusOK {
				c.failures++
			}
			status <- verdict
			<-answered
		})
	}
}

func (w *world) rejectedLogin(c *client, at int, response *httptest.ResponseRecorder) {
	require.Equal(w.t, http.StatusTooManyRequests, response.Code)
	var wait int64
	_, err := fmt.Sscan(response.Header().Get("Retry-After"), &wait)
	require.NoError(w.t, err)
	w.noteAbout(c, at, fmt.Sprint("a login has to wait ", wait))
	if wait > 1 {
		require.GreaterOrEqual(w.t, c.failures, int64(loginLimit), "shut out without a breach, after\n%s", &w.history)
	}
	c.toldOfABan = c.toldOfABan || float64(wait) > banLength.Seconds()*0.9
}

// stored returns what the store has for a client.
func (w *world) stored(c *client, policy string) core.Quota {
	d, err := w.witness.Peek(w.t.Context(), c.Subject, policy)
	require.NoError(w.t, err)
	quotas := slices.Collect(d.Quotas())
	require.Len(w.t, quotas, 1, "%s: %v", policy, d.Outcome)
	return quotas[0]
}

func (w *world) checkClient(c *client) {
	w.checkUse(c, "tokens", c.tokens, c.tokens)

	calls := c.calls[0] + c.calls[1]
	if c.algorithm.HasBurst { // which goes into no debt
		calls = min(calls, callLimit)
	}
	w.checkUse(c, "calls", calls, calls)

	leastFailures := c.failures
	if c.algorithm.HasBurst { // a refund also takes back what a full bucket had left out
		leastFailures = 0
	}
	w.checkUse(c, "login", leastFailures, c.failures)
	w.checkBan(c)

	w.eventually("no slot is left", func() bool { return w.stored(c, "slots").Used == 0 })
}

// checkBan expects each ban that has begun on the store's count, and none that no server has announced.
func (w *world) checkBan(c *client) {
	banned := w.stored(c, c.policy("login")).Banned
	_, begunInTheStore := w.bansInTheStore.Load(c.IP)
	require.True(w.t, banned || !begunInTheStore, "%s has lost its ban, after\n%s", c.Identity.ID, &w.history)
	require.True(w.t, c.toldOfABan || !banned, "%s is banned unawares, after\n%s", c.Identity.ID, &w.history)
}

func (w *world) noteBan(event core.Event) {
	if event.StartedBan && !event.Local {
		w.bansInTheStore.Store(event.IP, true)
	}
}

func (w *world) checkUse(c *client, kind string, least, most int64) {
	policy := c.policy(kind)
	used := w.stored(c, policy).Used
	require.LessOrEqual(w.t, used, most, "%s of %s, after\n%s", policy, c.Identity.ID, &w.history)
	require.GreaterOrEqual(w.t, used, least-w.lost(policy), "%s of %s, after\n%s", policy, c.Identity.ID, &w.history)
}
