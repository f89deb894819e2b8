package limittest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

// waitingBody checks that an adapter goes on with the request whose body has been read ahead.
func (s adapterSuite) waitingBody(t *testing.T) {
	for _, key := range []string{"global", "identity"} { // one for each stage
		handler, rig := s.build(t, parse(t, "{policies: {p: {rate: 1/2s, wait: 1m, key: "+key+"}}, default: p}"), func(app *App) {
			app.Routes[10].Handle = func(x Exchange) { _, _ = io.Copy(x.Writer, x.Request.Body) }
		})
		rig.Exhaust(core.Subject{Identity: core.Identity{ID: "ann"}}, "p")
		body := strings.NewReader("hello")
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/api/export", body)
		r.Header.Set("Test-User", "ann")

		var request sync.WaitGroup
		request.Go(func() { handler.ServeHTTP(w, r) })
		require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
		assert.Zero(t, body.Len(), "it is read before the wait")
		rig.Clock.Advance(2 * time.Second)
		request.Wait()
		assert.Equal(t, "hello", w.Body.String(), key)
	}
}
