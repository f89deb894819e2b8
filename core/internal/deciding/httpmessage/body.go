package httpmessage

import (
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
)

// This file makes a message a decide.Upload.

// chunkSize is the unit in which a body's memory is taken and given back.
const chunkSize = 32 << 10

// UnreadLength returns the declared length of a body that has not been read ahead. It is zero
// for one of unknown length, which may be a stream that ends only after its answer has begun.
func (m message) UnreadLength() int64 {
	_, isRead := m.r.Body.(*bufferedBody)
	if isRead || m.r.Body == nil {
		return 0
	}
	return max(m.r.ContentLength, 0)
}

// SharesConnection reports whether other requests have to get past this one's body.
func (m message) SharesConnection() bool { return m.r.ProtoMajor >= 2 }

// ReadAhead reads the body up to its declared length, and returns the message to go on with.
//
// That is of a copy. The server looks at its own request's Body to see whether that was read
// to the end, and would otherwise take the rest for the next request.
func (m message) ReadAhead(memory *budget.Reservation) api.Message {
	body := &bufferedBody{source: m.r.Body, memory: memory}
	body.fill(m.r.ContentLength)
	copied := m.r.WithContext(m.r.Context())
	copied.Body = body
	return message{copied}
}

// bufferedBody gives out what has been read ahead, and then goes on where that stopped.
// There can be more than was declared, as behind a middleware that decompresses.
type bufferedBody struct {
	source io.ReadCloser
	memory *budget.Reservation

	// mu is for a Close beside a Read, which the server's own bodies allow.
	mu     sync.Mutex
	chunks net.Buffers
	// err follows the chunks. If it is nil, the rest of the source does.
	err error
}

func (b *bufferedBody) fill(length int64) {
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
	b.freeMemory()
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
