package redistest

import (
	"bytes"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Proxy is a network between a client and a server, on loopback.
type Proxy struct {
	Addr string

	roundTrip atomic.Int64
	lose      atomic.Bool
	refuse    atomic.Bool
	accepted  atomic.Int64
	// silentUpTo is the number of the last connection that has gone silent.
	silentUpTo atomic.Int64
	open       sync.Map // of net.Conn
	rewording  atomic.Pointer[strings.Replacer]
	tap        atomic.Pointer[func(string)]
	cutAt      atomic.Pointer[string]
	wasCut     atomic.Bool
}

// StartProxy passes connections on to addr until the test ends.
func StartProxy(t testing.TB, addr string, roundTrip time.Duration) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{Addr: listener.Addr().String()}
	p.SetRoundTrip(roundTrip)
	t.Cleanup(func() {
		require.NoError(t, listener.Close())
		p.DropConnections()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.relay(client, addr, p.accepted.Add(1))
		}
	}()
	return p
}

// SetRoundTrip delays what is sent from now on by half of d in each direction.
func (p *Proxy) SetRoundTrip(d time.Duration) { p.roundTrip.Store(int64(d)) }

// LoseNextReply hangs up in place of passing on what the server sends next.
func (p *Proxy) LoseNextReply() { p.lose.Store(true) }

// Refuse hangs up on all connections, the open ones too, or stops doing so.
func (p *Proxy) Refuse(refuse bool) {
	p.refuse.Store(refuse)
	if refuse {
		p.DropConnections()
	}
}

// Silence loses, for good, all that is sent on the connections that are open. New ones work.
func (p *Proxy) Silence() { p.silentUpTo.Store(p.accepted.Load()) }

// SilenceAt has the link go silent for good in the middle of the next piece that has a text.
// What comes before the text still arrives, and neither end learns that the other has hung up.
func (p *Proxy) SilenceAt(text string) { p.cutAt.Store(&text) }

// Tap shows each piece that passes, in either direction.
func (p *Proxy) Tap(see func(piece string)) { p.tap.Store(&see) }

// Reword replaces a text in all that passes, to have the server speak as another kind does.
// It pads the new one with spaces, so that all lengths stay right.
func (p *Proxy) Reword(old, with string) {
	p.rewording.Store(strings.NewReplacer(old, with+strings.Repeat(" ", len(old)-len(with))))
}

// Connections returns how many there have been.
func (p *Proxy) Connections() int { return int(p.accepted.Load()) }

// DropConnections closes all that are open.
func (p *Proxy) DropConnections() {
	for conn := range p.open.Range {
		_ = conn.(net.Conn).Close()
	}
}

func (p *Proxy) relay(client net.Conn, addr string, number int64) {
	p.open.Store(client, true)
	defer p.open.Delete(client)
	defer client.Close()                          //nolint:errcheck // it may be closed already
	time.Sleep(time.Duration(p.roundTrip.Load())) // TCP's own handshake
	if p.refuse.Load() {
		return
	}
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go p.carry(server, client, number, new(atomic.Bool))
	p.carry(client, server, number, &p.lose)
}

// carry delays each piece by itself, so that the delay costs no throughput.
func (p *Proxy) carry(to io.WriteCloser, from io.Reader, number int64, lose *atomic.Bool) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 1024)
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 1<<16); ; {
			n, err := from.Read(buffer)
			if err != nil || lose.Swap(false) {
				return
			}
			if number <= p.silentUpTo.Load() {
				continue
			}
			data := p.cut(slices.Clone(buffer[:n]))
			if see := p.tap.Load(); see != nil {
				(*see)(string(data))
			}
			if rewording := p.rewording.Load(); rewording != nil {
				data = []byte(rewording.Replace(string(data)))
			}
			pieces <- piece{data, time.Now().Add(time.Duration(p.roundTrip.Load() / 2))}
		}
	}()
	for next := range pieces {
		time.Sleep(time.Until(next.due))
		_, _ = to.Write(next.data) // a closed connection ends the other direction's reading
	}
	if !p.wasCut.Load() {
		_ = to.Close()
	}
}

// cut returns as much of a piece as gets through.
func (p *Proxy) cut(piece []byte) []byte {
	text := p.cutAt.Load()
	if text == nil {
		return piece
	}
	before, _, found := bytes.Cut(piece, []byte(*text))
	if found {
		p.wasCut.Store(true)
		p.silentUpTo.Store(math.MaxInt64)
	}
	return before
}
