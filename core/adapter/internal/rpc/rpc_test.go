package rpc

import (
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func frame(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

const web, stream = "application/grpc-web+proto", "application/connect+json"

// A message may look like a last frame, as a client can choose what a handler repeats.
var messages = frame(0, frame(webTrailers, "grpc-status: 0\r\n")) + frame(0, "") + frame(compressed, frame(endOfStream, "{}"))

func TestTheStatusInABody(t *testing.T) {
	for _, c := range []struct {
		contentType, last string
		want              int
	}{
		{web, frame(webTrailers, "grpc-message: no\r\ngrpc-status: 16\r\n"), 401},
		{web, frame(webTrailers, "Grpc-Status:0"), 200},
		{web, frame(webTrailers, "grpc-status: 99\r\n"), 500},
		{stream, frame(endOfStream, `{"error": {"code": "permission_denied"}}`), 403},
		{stream, frame(endOfStream, `{"error": {}}`), 500},
		{stream, frame(endOfStream, `{"metadata": {"error": ["none"]}}`), 200},

		{web, "", 0},
		{web, frame(webTrailers, ""), 0},
		{web, frame(webTrailers, "grpc-status: 0\r\n")[:9], 0},
		{web, frame(webTrailers|compressed, "no gzip"), 0},
		{web, frame(webTrailers, "grpc-status: 0\r\nlong: "+strings.Repeat("a", maxLastFrame)), 0},
		{web, frame(endOfStream, "{}"), 0},
		{stream, frame(endOfStream, "no JSON"), 0},
		{"application/grpc-web-text", frame(webTrailers, "grpc-status: 0\r\n"), 0},
	} {
		for _, size := range []int{1, 3, 7, 1 << 20} {
			r := ResponseOf(http.Header{"Content-Type": {c.contentType}})
			for part := range slices.Chunk([]byte(messages+c.last), size) {
				r.Scan(part)
			}
			assert.Equal(t, c.want, r.Status(), "%.60q in parts of %d", c.last, size)
		}
	}
}

func TestTheStatusInHeadersAndTrailers(t *testing.T) {
	assert.Nil(t, ResponseOf(http.Header{"Content-Type": {"application/json"}}))
	assert.Equal(t, 401, ResponseOf(http.Header{"Grpc-Status": {"16"}}).Status())
	for _, header := range []http.Header{{"Content-Type": {"Application/GRPC; a=b"}}, {"Trailer": {"Grpc-Message, grpc-status"}}} {
		for _, name := range []string{"Grpc-Status", http.TrailerPrefix + "Grpc-Status"} {
			header := header.Clone()
			r := ResponseOf(header)
			require.NotNil(t, r)
			assert.Zero(t, r.Status())
			header.Set(name, "16")
			assert.Equal(t, 401, r.Status())
		}
	}
}

func TestOnlyACallGetsItsProtocolsAnswer(t *testing.T) {
	for request, want := range map[string]Protocol{
		"POST / application/grpc":                GRPC,
		"POST / application/grpc-web-text+proto": GRPCWeb,
		"POST / application/connect+proto":       ConnectStream,
		"GET /?connect=v1 -":                     ConnectUnary,
		"GET /?disconnect=v1 -":                  None,
		"GET / application/grpc":                 None,
		"POST / application/json":                None,
		"POST / application/grpc+a,text/html":    None,
	} {
		fields := strings.Fields(request)
		r := httptest.NewRequest(fields[0], fields[1], http.NoBody)
		r.Header.Set("Content-Type", fields[2])
		assert.Equal(t, want, ProtocolOf(r), request)
	}
}

func FuzzScan(f *testing.F) {
	f.Add([]byte(messages+frame(webTrailers, "grpc-status: 16\r\n")), uint8(3))
	f.Fuzz(func(t *testing.T, body []byte, size uint8) {
		for _, contentType := range []string{web, stream} {
			header := http.Header{"Content-Type": {contentType}}
			inParts := ResponseOf(header)
			for part := range slices.Chunk(body, 1+int(size)) {
				inParts.Scan(part)
			}
			require.Equal(t, ResponseOf(header).Scan(body), inParts.Status())
		}
	})
}
