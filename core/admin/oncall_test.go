package admin_test

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
)

const secret = "sk-live-0123456789wxyz"

// onCallFile has a route for each kind of counter that a description of the client cannot find.
const onCallFile = `
policies:
  perKey: {rate: 1/hour, key: "header:X-Api-Key"}
  perModel: {rate: 1/hour, key: ["attr:org", "attr:model"]}
  perOrg: {rate: 99/hour, key: "attr:org"}
  everyone: {rate: 1/hour, key: global}
  login: {rate: 1/hour, ban: 1d}
default: 9999/hour
routes:
  /key: perKey
  /model: [perModel, perOrg]
  /shared: everyone
  /login: login
  /files/*: 1/hour`

// server is one with its page.
type server struct {
	*core.Engine
	t         *testing.T
	page, app http.Handler
	log       *testlog.Log
	identity  core.Identity
}

func newServer(t *testing.T, store string, opts ...admin.Option) *server {
	return newServerOn(t, nil, store, opts...)
}

// newServerOn takes a clock, or nil for the real one.
func newServerOn(t *testing.T, clock clockwork.Clock, store string, opts ...admin.Option) *server {
	cfg, err := config.Parse("limits.yaml", []byte(onCallFile+"\n"+store))
	require.NoError(t, err)
	cfg.Clock = clock
	s := &server{t: t, log: &testlog.Log{}}
	s.identity = core.Identity{ID: strings.Repeat("long", 100) + " ", Attrs: map[string]string{"org": "free9", "model": "big"}}
	cfg.Logger = s.log.Logger()
	s.Engine, err = core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	s.page = admin.New(s.Engine, func(*http.Request) (string, admin.Access) { return "on call", admin.Write }, opts...)

	mux, ok := http.NewServeMux(), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	mux.Handle("/", ok)
	mux.Handle("/export", refadapter.Wrap(adapter.Limit(s.Engine, "1/hour"), nil, nil, ok))
	second := refadapter.Wrap(adapter.AfterAuth(s.Engine, true), nil, func(*http.Request) core.Identity { return s.identity }, mux)
	s.app = refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, second)
	return s
}

func (s *server) call(path string) int { return s.callWith(path, secret) }

func (s *server) callWith(path, apiKey string) int {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, http.NoBody)
	r.Header.Set("X-Api-Key", apiKey)
	s.app.ServeHTTP(w, r)
	return w.Code
}

func (s *server) exhaust(path string) {
	s.call(path)
	require.Equal(s.t, http.StatusTooManyRequests, s.call(path))
}

// open returns the text of a page, or with a form that of the answer to it.
func (s *server) open(link, form string) string {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/"+link, strings.NewReader(form))
	if form != "" {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	s.page.ServeHTTP(w, r)
	require.NotContains(s.t, w.Body.String(), secret)
	return html.UnescapeString(w.Body.String())
}

func (s *server) all() journal.Summary {
	var view struct{ All journal.Summary }
	w := httptest.NewRecorder()
	s.page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", http.NoBody))
	require.NoError(s.t, json.Unmarshal(w.Body.Bytes(), &view))
	return view.All
}

var (
	latestLink    = regexp.MustCompile(`(?s)id="latest".*?href="([^"]*)"`)
	counterToPost = regexp.MustCompile(`name="counter" value="(\w+)"`)
)

// follow returns the link in the row of the latest rejection, once that is on a route.
func (s *server) follow(route string) string {
	redistest.Await(s.t, "the rejection", func() bool {
		latest := s.all().Latest
		return len(latest) > 0 && strings.Contains(latest[0].Route+latest[0].Policy, route)
	})
	return latestLink.FindStringSubmatch(s.open("", ""))[1]
}

// resetFromTheRow does what an operator does, and returns the last page.
func (s *server) resetFromTheRow(route string) string {
	link := s.follow(route)
	page := s.open(link, "")
	assert.Contains(s.t, page, "In this client's way:")
	counter := counterToPost.FindStringSubmatch(page)
	require.NotNil(s.t, counter, page)
	return s.open(link, "action=reset&confirmed=yes&counter="+counter[1])
}

const nothingStands = "Nothing that this page can see stands"

// hardToFind has, by path, a word of the rejection's route or policy.
var hardToFind = map[string]string{"/key": "perKey", "/model": "perModel", "/shared": "everyone", "/files/a": "/files", "/export": "unmatched"}

func TestARowLeadsToTheCounterThatRejected(t *testing.T) {
	for path, route := range hardToFind {
		t.Run(path, func(t *testing.T) {
			s := newServer(t, "")
			s.exhaust(path)
			assert.Contains(t, s.resetFromTheRow(route), nothingStands)
			assert.Equal(t, http.StatusOK, s.call(path))
			assert.NotContains(t, s.log.String(), secret)
			assert.Zero(t, s.log.Count("level=WARN"), s.log)
		})
	}
}

func TestAResetSaysWhatStillStands(t *testing.T) {
	clock := clockwork.NewFakeClock()
	s := newServerOn(t, clock, "")
	for _, path := range []string{"/shared", "/key", "/export"} {
		s.exhaust(path)
		clock.Advance(time.Millisecond) // the page sorts by time
	}
	_, err := s.Block(t.Context(), core.Override{Attr: "org=free9", For: 30 * 24 * time.Hour})
	require.NoError(t, err)
	link := s.follow("unmatched")
	assert.Contains(t, s.open(link, ""), `header:X-Api-Key="…wxyz"`)

	_, obstacles, _ := strings.Cut(s.open(link, "action=reset&confirmed=yes"), `id="obstacles"`)
	assert.Contains(t, obstacles, "a block of org=free9, for another 30 d")
	assert.Contains(t, obstacles, "everyone (global): used up for 1 h")
	assert.Equal(t, 2, strings.Count(obstacles, "<li>"))
}

func TestSeveralAttributesMeanAllOfThem(t *testing.T) {
	s := newServer(t, "")
	s.exhaust("/model")
	link := s.follow("perModel")
	options := regexp.MustCompile(`<option value="([^"]*)">everyone with ([^<\n]*)`).FindAllStringSubmatch(s.open(link, ""), 2)
	require.Equal(t, []string{"model=big and org=free9", "org=free9"}, []string{options[0][2], options[1][2]})
	assert.NotContains(t, s.open(link, ""), "everyone with model=big<")

	form := "action=block&for=1h&confirmed=yes&client=" + strings.NewReplacer("%", "%25", "&", "%26").Replace(options[0][1])
	assert.Contains(t, s.open(link, form), "a block of model=big and org=free9")
	assert.Equal(t, http.StatusTooManyRequests, s.call("/"))
	s.identity.Attrs["org"] = "another"
	assert.Equal(t, http.StatusOK, s.call("/"))
}

func TestSlipsOfTheHand(t *testing.T) {
	s := newServerOn(t, clockwork.NewFakeClock(), "")
	s.identity.ID = "ann"
	const block = "action=block&client=identity%3Dann+&confirmed=yes"
	s.open("", block+"&for=7d&reason=a+leaked+key")
	assert.Equal(t, http.StatusTooManyRequests, s.call("/"), "the space was not meant")

	assert.Contains(t, s.open("", block+"&for=1h&reason=noise"), "This longer block was there already")
	assert.Regexp(t, `(?s)It replaces .*a leaked key`, s.open("", block+"&for=30d"))
	assert.Regexp(t, `(?s)30 d.*a leaked key`, s.open("", ""))

	const lift = "action=lift&client=identity%3Dann&confirmed=yes"
	assert.Contains(t, s.open("", lift), nothingStands)
	assert.Contains(t, s.open("", lift), "Done: lift", "a double click")
	assert.NotContains(t, s.open("?done=block", ""), `id="done"`)
	assert.Contains(t, s.open("?identity=ann", "action=block"), `href="?identity=ann">Back to the page`)
}

func TestAGrantsFormHasItsID(t *testing.T) {
	s := newServer(t, "")
	s.exhaust("/model")
	link := s.follow("perModel")
	page := s.open(link, "")
	assert.Contains(t, page, `value="perModel" selected`)
	id := regexp.MustCompile(`name="id" value="(\w+)" required`).FindStringSubmatch(page)[1]
	form := "action=grant&policy=perModel&units=1&confirmed=yes&client=attr%3Dorg%3Dfree9&client=attr%3Dmodel%3Dbig&id=" + id
	assert.Contains(t, s.open(link, form), nothingStands)
	assert.Contains(t, s.open(link, form), "counts once")
	assert.Equal(t, []int{200, 429}, []int{s.call("/model"), s.call("/model")})
	assert.Contains(t, s.open("", ""), "(id "+id+")")
	assert.Equal(t, 1, s.log.Count("(id "+id+")"))
}

func TestARangesOwnBlockAndTheSearch(t *testing.T) {
	s := newServer(t, "")
	for i := range 450 {
		_, err := s.Block(t.Context(), core.Override{IP: netip.MustParsePrefix(fmt.Sprintf("198.%d.%d.0/24", 18+i/256, i%256)), For: time.Hour, Reason: fmt.Sprint("case ", i, ".")})
		require.NoError(t, err)
	}
	assert.Contains(t, s.open("?ip=198.18.7.0/24", ""), "a block of 198.18.7.0/24")
	assert.Contains(t, s.open("?page=3", ""), "401 to 450 of 450")
	found := s.open("?q=CASE+3.", "")
	assert.Contains(t, found, "198.18.3.0/24")
	assert.Equal(t, 1, strings.Count(found, `value="lift"`))
}

func TestAScraperOverANetworkShows(t *testing.T) {
	s := newServer(t, "")
	send := func(peer string) {
		r := httptest.NewRequest(http.MethodGet, "/model", http.NoBody)
		r.RemoteAddr = peer + ":1"
		s.identity = core.Identity{ID: "scraper", Attrs: map[string]string{"org": peer + fmt.Sprint(time.Now().UnixNano())}}
		if !strings.HasPrefix(peer, "203.0.113.") {
			s.identity.ID = peer
		}
		s.app.ServeHTTP(httptest.NewRecorder(), r)
	}
	for i := range 15_000 {
		send(fmt.Sprintf("11.%d.%d.1", i/250, i%250))
		if i%10 == 0 {
			send(fmt.Sprint("203.0.113.", i/10%250))
		}
	}
	all := s.all()
	assert.Equal(t, []string{"203.0.113.0/24", "scraper"}, []string{all.Networks[0].Name, all.Identities[0].Name})
	assert.InEpsilon(t, 1500, all.Networks[0].Admitted, 0.4)
	assert.InEpsilon(t, 1500, all.Identities[0].Admitted, 0.4)
}

func TestThePageOfOneServerSaysSo(t *testing.T) {
	redis := redistest.Start(t)
	s := newServer(t, fmt.Sprintf("store: {type: redis, timeout: 20s, url: %q}", redis.URL()))
	s.exhaust("/key")
	require.NotEmpty(t, redis.Keys())
	assert.Contains(t, s.open("", ""), "admin.AllServers()")
	assert.NotContains(t, fmt.Sprint(redis.Keys()), "servers")
}

func TestAllServers(t *testing.T) {
	for name, store := range map[string]func(*testing.T) string{
		"redis": func(t *testing.T) string {
			return fmt.Sprintf("{type: redis, timeout: 20s, url: 'redis://%s'}", redistest.StartProxy(t, redistest.Start(t).Addr, 2*time.Millisecond).Addr)
		},
		"cluster": func(t *testing.T) string {
			return fmt.Sprintf("{type: redis, timeout: 20s, mode: cluster, url: %q}", redistest.StartCluster(t).URL())
		},
		"files": func(t *testing.T) string { return fmt.Sprintf("{type: file, dir: %q}", t.TempDir()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shared := "onStoreFailure: deny\nstore: " + store(t)
			busy, idle := newServer(t, shared, admin.AllServers()), newServer(t, shared, admin.AllServers())
			for _, path := range []string{"/key", "/export"} {
				busy.exhaust(path)
				assert.Contains(t, idle.resetFromTheRow(hardToFind[path]), nothingStands)
				redistest.Await(t, "the reset", func() bool { return busy.call(path) == http.StatusOK })
			}

			busy.exhaust("/login")
			idle.call("/login")
			redistest.Await(t, "both servers' figures", func() bool { return idle.all().Clients[0].Rejected == 3 && busy.all().Clients[0].Rejected == 3 })
			bans := idle.all().Bans
			require.Len(t, bans, 1)
			assert.WithinDuration(t, time.Now().Add(24*time.Hour), bans[0].Until, time.Minute)
			assert.Contains(t, idle.open("", ""), "2 servers")

			require.NoError(t, idle.Reset(t.Context(), core.Subject{IP: netip.MustParseAddr("192.0.2.1")}, "login"))
			redistest.Await(t, "the ban to leave the list", func() bool { return len(idle.all().Bans) == 0 })
		})
	}
}

func TestALocalCountOnAnotherServerIsReset(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	shared := fmt.Sprintf("store: {type: redis, timeout: 20s, url: %q}", redis.URL())
	busy, idle := newServer(t, shared, admin.AllServers()), newServer(t, shared, admin.AllServers())
	redis.Do("config set maxmemory 1")
	busy.exhaust("/key")
	assert.Contains(t, idle.open(idle.follow("perKey"), ""), "counted locally at")
	idle.resetFromTheRow("perKey")
	assert.Equal(t, http.StatusOK, busy.call("/key"))

	for _, key := range redis.Keys() {
		assert.NotContains(t, key+redis.Admin.Get(t.Context(), key).Val(), secret)
		assert.Positive(t, redis.Admin.PTTL(t.Context(), key).Val(), key)
	}
}

func TestEndedBansHideNoLiveOne(t *testing.T) {
	rig := limittest.FromConfig(t, core.Config{Policies: map[string]core.Policy{
		"short": {Rate: "1/hour", Ban: []time.Duration{time.Second}, Key: []string{"identity"}},
		"long":  {Rate: "1/hour", Ban: []time.Duration{24 * time.Hour}, Key: []string{"identity"}},
	}})
	s := &server{t: t, page: admin.New(rig.Engine, func(*http.Request) (string, admin.Access) { return "", admin.Read })}
	ban := func(id, policy string) {
		for range 2 {
			_, err := rig.Engine.Take(t.Context(), core.Subject{Identity: core.Identity{ID: id}}, policy)
			require.NoError(t, err)
		}
		rig.Clock.Advance(time.Millisecond)
	}
	for i := range 2400 {
		ban(fmt.Sprint(i), "short")
		if i == 1200 {
			ban("ann", "long")
		}
	}
	rig.Clock.Advance(time.Second)
	all := s.all()
	require.Equal(t, 1, all.BanCount)
	assert.Equal(t, "ann", all.Bans[0].Identity)
}

func TestAResetSparesAnotherKeyAtTheSameAddress(t *testing.T) {
	s := newServer(t, "")
	keys := []string{secret, secret + "other"}
	for _, key := range slices.Repeat(keys, 2) {
		s.callWith("/key", key)
	}
	s.open("?ip=192.0.2.1", "action=reset&confirmed=yes")
	s.resetFromTheRow("perKey")
	assert.Equal(t, http.StatusTooManyRequests, s.callWith("/key", keys[0]))
	assert.Equal(t, http.StatusOK, s.callWith("/key", keys[1]), "the first row is the latest rejection")
}

func TestARangeShowsTheBansWithinIt(t *testing.T) {
	s := newServer(t, "")
	s.exhaust("/login")
	assert.Contains(t, s.open("?ip=192.0.2.0/24", ""), "login (ip=192.0.2.1): banned")
}

func TestWhatALaterStageRejectsIsNotAdmitted(t *testing.T) {
	s := newServer(t, "")
	for range 5000 {
		s.call("/export")
	}
	all := s.all()
	assert.Equal(t, []journal.Heavy{{Name: "192.0.2.1", Admitted: 1}}, all.Addresses)
}

func TestAnOverrideOutdatesAnotherServersRejection(t *testing.T) {
	t.Parallel()
	shared := fmt.Sprintf("store: {type: redis, timeout: 20s, url: %q}", redistest.Start(t).URL())
	busy, idle := newServer(t, shared, admin.AllServers()), newServer(t, shared, admin.AllServers())
	busy.exhaust("/key")
	link := idle.follow("perKey")
	assert.Contains(t, idle.open(link, "action=override&client=ip%3D192.0.2.1&policy=perKey&rate=off&for=1h&confirmed=yes"), nothingStands)
	redistest.Await(t, "the override", func() bool { return busy.call("/key") == http.StatusOK })
}
