package httpmessage

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
)

// readAhead returns the body that a handler gets, under the whole of one client's share of b.
func readAhead(b *budget.Budget, source io.Reader, declared int) io.ReadCloser {
	r := httptest.NewRequest(http.MethodPost, "/", io.NopCloser(source))
	r.ContentLength = int64(declared)
	return message{r}.ReadAhead(b.Reserve("ann", budget.PerClient)).HTTP().Body
}

func TestTheHandlerGetsTheSameBytes(t *testing.T) {
	sizes := []int{0, 1, chunkSize - 1, chunkSize, 3*chunkSize + 1}
	for _, size := range sizes {
		sent := make([]byte, size)
		_, _ = rand.Read(sent)
		for _, declared := range sizes {
			source := bytes.NewReader(sent)
			body := readAhead(new(budget.Budget), iotest.HalfReader(source), declared)
			assert.Zero(t, source.Len(), "what is left unread")
			assert.NoError(t, iotest.TestReader(body, sent))
		}
	}
}

func TestABodyThatIsLongerThanDeclaredStaysWithinItsBounds(t *testing.T) {
	sent := make([]byte, 2*budget.PerBody)
	_, _ = rand.Read(sent)
	for free, read := range map[int64]int{
		0:                        budget.Small,
		budget.Small + chunkSize: budget.Small + chunkSize,
		budget.PerClient:         budget.PerBody,
	} {
		var b budget.Budget
		require.NotNil(t, b.Reserve("ann", budget.PerClient-free))
		source := bytes.NewReader(sent)
		r := httptest.NewRequest(http.MethodPost, "/", source)
		r.ContentLength = 100
		m := message{message{r}.ReadAhead(b.Reserve("ann", 100)).HTTP()}
		assert.Equal(t, read+1, len(sent)-source.Len())
		assert.Greater(t, m.UnreadLength(), int64(budget.PerBody))
		got, err := io.ReadAll(m.r.Body)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, got))
		assert.NotNil(t, b.Reserve("ann", free), "all has been given back")
	}
}

func TestTheHandlerGetsTheSameError(t *testing.T) {
	for _, cause := range []error{io.ErrUnexpectedEOF, errors.New("cut short")} {
		for _, declared := range []int{5, 6} {
			source := iotest.DataErrReader(io.MultiReader(strings.NewReader("hello"), iotest.ErrReader(cause)))
			got, err := io.ReadAll(readAhead(new(budget.Budget), source, declared))
			assert.Equal(t, "hello", string(got))
			assert.Equal(t, cause, err)
		}
	}
}

func TestMemoryIsLetGoAsTheBodyIsRead(t *testing.T) {
	var b budget.Budget
	assertHeld := func(chunks int64) {
		t.Helper()
		free := budget.PerClient - chunks*chunkSize
		assert.Nil(t, b.Reserve("ann", free+1))
		rest := b.Reserve("ann", free)
		require.NotNil(t, rest)
		rest.Release()
	}
	body := readAhead(&b, bytes.NewReader(make([]byte, 3*chunkSize)), 9*chunkSize)
	assertHeld(3)
	_, err := io.CopyN(io.Discard, body, chunkSize+1)
	require.NoError(t, err)
	assertHeld(2)

	require.NoError(t, body.Close())
	assertHeld(0)
	_, err = io.ReadAll(body)
	assert.Equal(t, http.ErrBodyReadAfterClose, err, "and no early end")
}
