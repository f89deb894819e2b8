package ratelimit

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/api"
)

// call shows a gRPC call to the engine as an api.Message.
type call struct {
	ctx    context.Context
	method string
	// payload is a unary call's message, or a *oneRequestStream, or nil.
	payload any
}

// withSlash makes up for the versions of grpc-go that serve a method without its first slash.
func withSlash(method string) string {
	if strings.HasPrefix(method, "/") {
		return method
	}
	return "/" + method
}

func (c call) Context() context.Context                    { return c.ctx }
func (c call) WithContext(ctx context.Context) api.Message { return call{ctx: ctx, method: c.method} }
func (c call) Method() string                              { return http.MethodPost }
func (c call) URL() *url.URL                               { return &url.URL{Path: c.method} }
func (c call) RequestURI() string                          { return c.method }
func (c call) Header(name string) []string                 { return metadata.ValueFromIncomingContext(c.ctx, name) }
func (c call) HTTP() *http.Request                         { return nil }

func (c call) Host() string {
	if authority := c.Header(":authority"); len(authority) > 0 {
		return authority[0]
	}
	return ""
}

func (c call) Peer() string {
	from, ok := peer.FromContext(c.ctx)
	if !ok || from.Addr == nil {
		return ""
	}
	if tcp, ok := from.Addr.(*net.TCPAddr); ok { // its own String takes three allocations
		address := tcp.AddrPort()
		return netip.AddrPortFrom(address.Addr().Unmap(), address.Port()).String()
	}
	return from.Addr.String()
}

// statusOf returns what countStatus sees of a handler's error.
func statusOf(ctx context.Context, err error) int {
	// The client chooses the deadline, so reaching it is hanging up, and earns no refund.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return adapter.StatusUnknown
	}
	s, isStatus := status.FromError(err)
	if !isStatus {
		s = status.FromContextError(err) // as the server does
	}
	return adapter.StatusOfCode(uint32(s.Code()))
}
