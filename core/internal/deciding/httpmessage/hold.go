package httpmessage

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
)

// This file makes a message a decide.Holdable.

const (
	// The bounds on what is read ahead: of one body, and of all that wait in this process.
	maxAheadEach  = 1 << 20
	maxAheadInAll = 64 << 20
	firstBuffer   = 512

	// lastBytesWithin is how long Finish lets a read that is under way go on.
	lastBytesWithin = 50 * time.Millisecond
)

var aheadInAll atomic.Int64

// Timeout returns the shorter of the server's read and write timeouts.
func (m message) Timeout() (shortest time.Duration) {
	server, ok := m.r.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok {
		return 0
	}
	for _, timeout := range []time.Duration{server.ReadTimeout, server.WriteTimeout} {
		if timeout > 0 && (shortest == 0 || timeout < shortest) {
			shortest = timeout
		}
	}
	return shortest
}

// Hold reads the body ahead. On HTTP/1, Go notices a client that leaves only once its body has
// been read, and would otherwise run the handler for nobody. On HTTP/2, a body that is not read
// stalls the connection's other uploads. Finish has to follow.
//
// The message that it returns is of a copy. The server looks at its own request's Body to see
// whether that was read to the end, and would take the rest for the next request.
func (m message) Hold() (held api.Message, end func()) {
	if !worthReadingAhead(m.r) {
		return m, func() {}
	}
	b := &aheadBody{ReadCloser: m.r.Body, filling: true}
	b.changed.L = &b.mu
	copied := m.r.WithContext(m.r.Context())
	copied.Body = b
	go b.fill()
	return heldMessage{message{copied}, b}, b.stop
}

func worthReadingAhead(r *http.Request) bool {
	endIsOutOfReach := r.ProtoMajor == 1 && r.ContentLength > maxAheadEach
	// Reaching the end writes the trailers into a map that the handler may be reading.
	return r.Body != nil && r.Body != http.NoBody && !endIsOutOfReach && r.Trailer == nil
}

// heldMessage is one whose body is being read ahead.
type heldMessage struct {
	message
	body *aheadBody
}

// Finish is for the middleware that has held a message, as it returns. It ends a read that a
// slow client has left under way, as middleware further out may now close or reuse the body.
func Finish(m api.Message, w http.ResponseWriter) {
	held, ok := m.(heldMessage)
	if !ok || !held.body.isFilling() {
		return
	}
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(lastBytesWithin)) // without that, the client decides when the read ends
	if errors.Is(held.body.awaitFill(), io.EOF) {
		_ = connection.SetReadDeadline(time.Time{}) // the connection can serve another request
	}
}

// aheadBody gives out what has been read ahead, and then the rest.
type aheadBody struct {
	io.ReadCloser

	mu      sync.Mutex
	changed sync.Cond
	// unread is the part of the buffer that Read has yet to give out. Its capacity is the room left.
	unread []byte
	// err is the one that ended the reading ahead, or nil.
	err error
	// reserved is the buffer's size, as far as it counts towards aheadInAll.
	reserved int
	// filling says that fill may still add to unread, and stopped that it starts no more reads.
	filling, stopped bool
}

func (b *aheadBody) fill() {
	for room := b.nextRoom(); len(room) > 0; room = b.nextRoom() {
		n, err := b.ReadCloser.Read(room)
		b.mu.Lock()
		b.unread = b.unread[:len(b.unread)+n]
		b.err = err
		b.changed.Broadcast()
		b.mu.Unlock()
	}
}

// nextRoom returns the free part of the buffer, or nothing if the reading ahead is over.
func (b *aheadBody) nextRoom() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	isFull := len(b.unread) == cap(b.unread)
	if b.stopped || b.err != nil || isFull && !b.grow() {
		b.filling = false
		b.changed.Broadcast()
		return nil
	}
	return b.unread[len(b.unread):cap(b.unread)]
}

// grow doubles the buffer, so that a client takes about as much memory as it has really sent.
func (b *aheadBody) grow() bool {
	more := max(b.reserved, firstBuffer)
	if b.reserved+more > maxAheadEach {
		return false
	}
	if aheadInAll.Add(int64(more)) > maxAheadInAll {
		aheadInAll.Add(-int64(more))
		return false
	}
	b.reserved += more
	b.unread = append(make([]byte, 0, len(b.unread)+more), b.unread...)
	return true
}

// stop does not wait for a read that is under way: a client can stall that for good.
func (b *aheadBody) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	aheadInAll.Add(-int64(b.reserved))
}

func (b *aheadBody) isFilling() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.filling
}

// awaitFill returns the error that has ended the reading ahead, or nil.
func (b *aheadBody) awaitFill() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.filling {
		b.changed.Wait()
	}
	return b.err
}

// Close leaves the body to the server while a read is under way, as few readers can take both at once.
func (b *aheadBody) Close() error {
	if b.isFilling() {
		return nil
	}
	return b.ReadCloser.Close()
}

func (b *aheadBody) Read(p []byte) (int, error) {
	if buffered, n, err := b.readBuffered(p); buffered {
		return n, err
	}
	return b.ReadCloser.Read(p)
}

func (b *aheadBody) readBuffered(p []byte) (buffered bool, n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.unread) == 0 && b.filling {
		b.changed.Wait()
	}
	if len(b.unread) == 0 {
		return b.err != nil, 0, b.err
	}
	n = copy(p, b.unread)
	b.unread = b.unread[n:]
	return true, n, nil
}
