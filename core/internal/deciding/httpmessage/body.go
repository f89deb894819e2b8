package httpmessage

import (
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
)

// This file makes a message a decide.Upload.

// chunkSize is the unit in which a body's memory is taken and given back.
const chunkSize = 32 << 10

// UnreadLength returns the declared length of a body that has not been read ahead. It is zero
// for one of unknown length, which may be a stream that ends only after its answer has begun.
// For one that has proved too long to read ahead, it is above any bound.
func (m message) UnreadLength() int64 {
	buffered, isRead := m.r.Body.(*bufferedBody)
	switch {
	case isRead && buffered.tooLong:
		return math.MaxInt64
	case isRead || m.r.Body == nil:
		return 0
	case m.r.ContentLength >= 0:
		return m.r.ContentLength
	default: // Echo's Decompress sets ContentLength to -1, but keeps the header
		declared, _ := strconv.ParseInt(m.r.Header.Get("Content-Length"), 10, 64) // zero if there is none
		return max(declared, 0)
	}
}

// SharesConnection reports whether other requests have to get past this one's body.
func (m message) SharesConnection() bool { return m.r.ProtoMajor >= 2 }

// ReadAhead reads the body, and returns the message to go on with.
//
// That is of a copy. The server looks at its own request's Body to see whether that was read
// to the end, and would otherwise take the rest for the next request.
func (m message) ReadAhead(memory *budget.Reservation) api.Message {
	body := &bufferedBody{source: m.r.Body, memory: memory}
	body.fill(m.UnreadLength())
	copied := m.r.WithContext(m.r.Context())
	copied.Body = body
	return message{copied}
}

// bufferedBody gives out what has been read ahead, and then goes on where that stopped.
type bufferedBody struct {
	source io.ReadCloser
	memory *budget.Reservation
	// tooLong says that reading ahead stopped before the body's end, at PerBody or for lack of memory.
	tooLong bool

	// mu is for a Close beside a Read, which the server's own bodies allow.
	mu     sync.Mutex
	chunks net.Buffers
	// err follows the chunks. If it is nil, the rest of the source does.
	err error
}

// fill reads to the body's end, or as far as the budget allows. There can be more than was
// declared, as behind a middleware that decompresses.
func (b *bufferedBody) fill(declared int64) {
	size := declared
	b.readChunks(size + 1) // asking for one more byte finds the end
	for b.err == nil && size < budget.PerBody {
		larger := nextSize(size)
		if !b.memory.GrowTo(larger) {
			break
		}
		b.readChunks(larger - size)
		size = larger
	}
	b.tooLong = b.err == nil
	b.freeMemory()
}

// nextSize returns how far to read next. The first step is to Small, which the budget never refuses.
func nextSize(size int64) int64 {
	if size < budget.Small {
		return budget.Small
	}
	return min(size+chunkSize, budget.PerBody)
}

func (b *bufferedBody) readChunks(length int64) {
	for length > 0 && b.err == nil {
		chunk := make([]byte, min(length, chunkSize))
		filled := 0
		for filled < len(chunk) && b.err == nil { // io.ReadFull would drop or change the error
			var n int
			n, b.err = b.source.Read(chunk[filled:])
			filled += n
		}
		if filled > 0 {
			b.chunks = append(b.chunks, chunk[:filled])
		}
		length -= int64(filled)
	}
}

// freeMemory gives the budget back all but the chunks that are left.
func (b *bufferedBody) freeMemory() { b.memory.ShrinkTo(int64(len(b.chunks)) * chunkSize) }

func (b *bufferedBody) Read(p []byte) (int, error) {
	if buffered, n, err := b.readBuffered(p); buffered {
		return n, err
	}
	return b.source.Read(p)
}

func (b *bufferedBody) readBuffered(p []byte) (buffered bool, n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.chunks) == 0 {
		return b.err != nil, 0, b.err
	}
	n, _ = b.chunks.Read(p) // its only error is the end of the chunks
	b.freeMemory()
	return true, n, nil
}

func (b *bufferedBody) Close() error {
	b.mu.Lock()
	b.chunks = nil
	b.err = http.ErrBodyReadAfterClose
	b.freeMemory()
	b.mu.Unlock()
	return b.source.Close()
}
