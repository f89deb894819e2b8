package limittest

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

// noModes builds a random service twice. One has served other clients before, and
// goes on doing so; the other is new. A client must get the same from both.
func (s adapterSuite) noModes(t *testing.T) {
	for seed := range uint64(60) {
		used, fresh := s.randomService(t, seed), s.randomService(t, seed)
		others, own := model{rand.New(rand.NewPCG(seed, 2))}, model{rand.New(rand.NewPCG(seed, 3))}
		for i := range 25 {
			for range others.IntN(8) {
				used.send(others.request(others.IntN(3) + 2))
			}
			request := own.request(1)
			require.Equal(t, fresh.send(request), used.send(request), "seed %d, request %d: %+v\n%s", seed, i, request, fresh.file)
			pause := time.Duration(own.IntN(20)) * time.Second
			fresh.Clock.Advance(pause)
			used.Clock.Advance(pause)
		}
	}
}

// otherRoutesMiddleware builds a random service twice, once with a Limit on a route that gets no
// request. An adapter with one middleware keeps less of a request, and no handler may notice.
func (s adapterSuite) otherRoutesMiddleware(t *testing.T) {
	for seed := range uint64(100) {
		m := model{rand.New(rand.NewPCG(seed, 5))}
		limit := func(interval string) string {
			return fmt.Sprintf("{rate: %d/%s, %s, %s}", 1+m.IntN(5), interval,
				m.pick("", "soft: true", "soft: true", "settle: true", "countStatus: 401"), m.pick("", "shadow: true", "hidden: true"))
		}
		list := m.pick(limit("hour"), limit("hour")+", "+limit("day"), "600/minute, "+limit("hour"))
		file := "{headers: both, policies: {own: 3/minute}, default: [" + strings.ReplaceAll(list, ", ,", ",") + "]}"
		alone, notAlone := s.askingService(t, file, 7), s.askingService(t, file, 8)
		for i := range 8 {
			request := step{Reply: m.pick("", "401")}
			require.Equal(t, notAlone.send(request), alone.send(request), "request %d: %s", i+1, file)
		}
	}
}

// askingService has so many of the example's routes, and a handler that notes all that it can ask.
func (s adapterSuite) askingService(t *testing.T, file string, routes int) *modelService {
	service, cfg := &modelService{file: file}, parse(t, file)
	cfg.Logger = slog.New(slog.DiscardHandler)
	service.handler, service.Rig = s.build(t, cfg, func(app *App) {
		app.Routes = app.Routes[:routes]
		app.Routes[0].Handle = func(x Exchange) {
			service.seen = append(service.seen, fmt.Sprint(x.ClientIP(), x.Settle(1)))
			if x.Overage != nil {
				service.seen = append(service.seen, fmt.Sprint(x.Overage()))
			}
			x.Request.Header.Set("Test-Then", "take")
			service.handle(x)
		}
	})
	return service
}

// model draws services and requests.
type model struct{ *rand.Rand }

func (m model) pick(choices ...string) string { return choices[m.IntN(len(choices))] }

// file has no key that clients share, so that one's traffic is nothing to another.
func (m model) file() string {
	var file strings.Builder
	fmt.Fprintf(&file, "headers: %s\npolicies:\n  own: 2/minute\n", m.pick("ietf", "both"))
	for i, name := range []string{"a", "b", "c", "report"} {
		fmt.Fprintf(&file, "  %s: {rate: %d/%d minutes, algorithm: %s, key: %s, %s}\n", name, 1+m.IntN(6), 1+i,
			m.pick("fixed-window", "sliding-window", "moving-window", "token-bucket", "elastic-window"),
			m.pick("ip", "ip", "identity", "[identity, endpoint]"), m.pick("", "", "", "countStatus: 401, wait: 1ms", "settle: true", "shadow: true"))
	}
	list := func() string {
		return m.pick("a", "b", "c", "[a, b]", "[b, c, 3/minute]", "[a, {rate: 2/minute, key: identity}]")
	}
	fmt.Fprintf(&file, "default: %s\nroutes:\n", list())
	for _, rule := range []string{"/ping", "GET /users/{id}", "/api/*", "/search"} {
		if m.IntN(2) == 0 {
			fmt.Fprintf(&file, "  %q: %s\n", rule, m.pick(list(), list(), "[default, report]", "off"))
		}
	}
	return file.String()
}

var modelPaths = []string{"/ping", "/users/7", "/search", "/nested", "/api/me", "/api/report", "/missing"}

// request tells, in its headers, authentication and the handler what to do.
func (m model) request(client int) step {
	return step{
		Req: "GET " + m.pick(modelPaths...), Peer: fmt.Sprint("192.0.2.", client), User: m.pick("", fmt.Sprint("user", client), fmt.Sprint("user", client)),
		Reply: m.pick("", "", "401"), Settle: m.pick("", "", "0", "2"),
		Header: map[string][]string{
			"Test-Between": {m.pick("", "", "cache", "background")},
			"Test-Then":    {m.pick("", "", "take", "hand-over", "nothing", "the context", "the headers")},
			"Test-Path":    {m.pick(modelPaths...)},
		},
	}
}

type modelService struct {
	*Rig
	file    string
	handler http.Handler
	// seen is the responses of the request under way, those of sub-requests included.
	seen []string
}

func (s adapterSuite) randomService(t *testing.T, seed uint64) *modelService {
	m := model{rand.New(rand.NewPCG(seed, 1))}
	service := &modelService{file: m.file()}
	cfg := parse(t, service.file)
	cfg.Logger = slog.New(slog.DiscardHandler)
	service.Rig = FromConfig(t, cfg)
	app := exampleApp(service.Engine)
	app.Mounts = []int{1, 1, 1, 2, 0}[m.IntN(5)]
	if m.IntN(3) == 0 {
		oneStage(&app)
	}
	for i := range app.Routes {
		app.Routes[i].Handle = service.handle
	}
	app.Authenticate = func(r *http.Request) (*http.Request, int) {
		switch r.Header.Get("Test-Between") {
		case "cache":
			return nil, http.StatusOK
		case "background":
			r = r.WithContext(context.Background())
		}
		return authenticate(r)
	}
	service.handler, _ = s.adapter(app)
	return service
}

func (s *modelService) send(request step) []string {
	s.seen = nil
	s.note(request.send(s.handler))
	return s.seen
}

func (s *modelService) note(w *httptest.ResponseRecorder) {
	s.seen = append(s.seen, fmt.Sprint(w.Code, w.Result().Header, w.Body))
}

func (s *modelService) handle(x Exchange) {
	then, path := x.Request.Header.Get("Test-Then"), x.Request.Header.Get("Test-Path")
	x.Request.Header.Del("Test-Then")
	switch then {
	case "":
	case "take":
		if d, _ := s.Engine.Take(x.Request.Context(), core.Subject{IP: x.ClientIP()}, "own"); !d.Allowed() {
			x.Reject(d)
			return
		}
	case "hand-over":
		x.Request.URL.Path = path
		if x.HandOver != nil {
			x.HandOver(x.Request)
		} else {
			s.handler.ServeHTTP(x.Writer, x.Request)
		}
		return
	default:
		w := httptest.NewRecorder()
		s.handler.ServeHTTP(w, subRequest(x.Request, path, then))
		s.note(w)
	}
	replyAsTold(x)
}
