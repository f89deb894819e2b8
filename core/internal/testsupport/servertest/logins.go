package servertest

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
)

// LoginRecipe is the manual's.
const LoginRecipe = `
policies:
  perIp: 600/minute
  failuresPerNetwork: {rate: 10/15 minutes, key: network, countStatus: [401, 403], ban: [15m, 1h, 1d], hidden: true}
default: [perIp, failuresPerNetwork]`

// Login returns the response to one whose handler calls during, and then answers with a status.
func (s Server) Login(status int, during func()) *httptest.ResponseRecorder {
	handler := refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		during()
		w.WriteHeader(status)
	}))
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", http.NoBody))
	return w
}

// GoodLogin returns the status of a correct one.
func (s Server) GoodLogin() int { return s.Login(http.StatusOK, func() {}).Code }

// BeginLogins returns once n correct ones are in their handlers. end lets them finish.
func (s Server) BeginLogins(n int) (end func()) {
	var begun, ended sync.WaitGroup
	proceed := make(chan struct{})
	begun.Add(n)
	for range n {
		ended.Go(func() {
			entered := sync.OnceFunc(begun.Done)
			defer entered()
			w := s.Login(http.StatusOK, func() { entered(); <-proceed })
			assert.Equal(s.T, http.StatusOK, w.Code)
		})
	}
	begun.Wait()
	return func() { close(proceed); ended.Wait() }
}

// AtTheOffice returns the subject that all logins come from.
func AtTheOffice() core.Subject { return core.Subject{IP: netip.MustParseAddr("192.0.2.1")} }
