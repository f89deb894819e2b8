package httpmessage

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// held returns a request whose body has been read ahead as far as it goes.
func held(body io.Reader) (r *http.Request, end func()) {
	m, end := message{httptest.NewRequest(http.MethodPost, "/", io.NopCloser(body))}.Hold()
	synctest.Wait()
	return m.HTTP(), end
}

func TestTheHandlerGetsTheSameBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, size := range []int{1, firstBuffer, 5000, maxAheadEach, 3 * maxAheadEach} {
			sent := make([]byte, size)
			_, _ = rand.Read(sent)
			source := bytes.NewReader(sent)
			r, end := held(iotest.HalfReader(source))
			assert.Equal(t, max(size-maxAheadEach, 0), source.Len(), "what is left unread")
			end()
			got, err := io.ReadAll(r.Body)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(sent, got), size)
		}
		assert.Zero(t, aheadInAll.Load())
	})
}

func TestABodyThatIsStillComingIsPassedOnAsItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, client := io.Pipe()
		r, end := held(body)
		end()
		for _, part := range []string{"first", "second"} {
			go func() { _, _ = io.WriteString(client, part) }()
			got := make([]byte, 100)
			n, err := r.Body.Read(got)
			require.NoError(t, err)
			assert.Equal(t, part, string(got[:n]))
		}
		cut := errors.New("cut short")
		client.CloseWithError(cut)
		_, err := io.ReadAll(r.Body)
		assert.Equal(t, cut, err)
	})
}

func TestAllBodiesShareOneBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large, read := make([]byte, 2*maxAheadEach), 0
		for range 70 {
			source := bytes.NewReader(large)
			_, end := held(source)
			defer end()
			read += len(large) - source.Len()
		}
		assert.Equal(t, maxAheadInAll, read)
	})
}
