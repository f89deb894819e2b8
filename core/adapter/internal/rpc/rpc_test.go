package rpc

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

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
		{web, frame(webTrailers, "grpc-status: 0\r\nlong: "+strings.Repeat("a", maxKept)), 0},
		{web, frame(endOfStream, "{}"), 0},
		{stream, frame(endOfStream, "no JSON"), 0},
	} {
		for _, size := range []int{1, 3, 7, 1 << 20} {
			assert.Equal(t, c.want, statusOf(c.contentType, messages+c.last, size), "%.60q in parts of %d", c.last, size)
			assert.Equal(t, c.want, statusOf(c.contentType, zip(t, messages+c.last), size), "%.60q behind gzip", c.last)
		}
	}
}

func TestTheStatusInBase64(t *testing.T) {
	const text = "application/grpc-web-text+proto"
	encode := func(frames string) string { return base64.StdEncoding.EncodeToString([]byte(frames)) }
	padded := encode(frame(0, "ab"))
	for code, want := range map[string]int{"0": 200, "16": 401} {
		body := padded + encode(frame(webTrailers, "grpc-status: "+code+"\r\n"))
		assert.Equal(t, want, statusOf(text, body, 3))
		assert.Equal(t, want, statusOf(text, zip(t, body), 3))
		assert.Zero(t, statusOf(text, "????"+body, 3))
	}
}

func statusOf(contentType, body string, partSize int) int {
	r := ResponseOf(http.StatusOK, http.Header{"Content-Type": {contentType}})
	for part := range slices.Chunk([]byte(body), partSize) {
		r.Scan(part)
	}
	return r.Status()
}

func zip(t *testing.T, text string) string {
	var zipped strings.Builder
	w := gzip.NewWriter(&zipped)
	_, err := io.WriteString(w, text)
	require.NoError(t, errors.Join(err, w.Close()))
	return zipped.String()
}

func TestLittleIsKeptOfALongCompressedBody(t *testing.T) {
	noise := make([]byte, 2*maxKept)
	_, _ = rand.Read(noise)
	r := ResponseOf(http.StatusOK, http.Header{"Content-Type": {stream}})
	r.Scan([]byte(zip(t, frame(0, string(noise))+frame(endOfStream, "{}"))))
	assert.Zero(t, r.Status())
	assert.Len(t, r.encoded, maxKept)
}

func TestTheEarlierTimeoutIsTheDeadline(t *testing.T) {
	assert.Zero(t, Deadline(http.Header{"Grpc-Timeout": {"soon"}}))
	for grpc, want := range map[string]time.Duration{"2H": time.Hour, "5M": 5 * time.Minute, "?": time.Hour} {
		deadline := Deadline(http.Header{"Grpc-Timeout": {grpc}, "Connect-Timeout-Ms": {"3600000"}})
		assert.WithinDuration(t, time.Now().Add(want), deadline, time.Minute, grpc)
	}
}

func TestTheStatusInHeadersAndTrailers(t *testing.T) {
	assert.Nil(t, ResponseOf(http.StatusOK, http.Header{"Content-Type": {"application/json"}}))
	assert.Equal(t, 401, ResponseOf(http.StatusOK, http.Header{"Grpc-Status": {"16"}}).Status())
	for _, header := range []http.Header{{"Content-Type": {"Application/GRPC; a=b"}}, {"Trailer": {"Grpc-Message, grpc-status"}}} {
		for _, name := range []string{"Grpc-Status", http.TrailerPrefix + "Grpc-Status"} {
			header := header.Clone()
			r := ResponseOf(http.StatusOK, header)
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
		for _, contentType := range []string{web, stream, "application/grpc-web-text"} {
			require.Equal(t, statusOf(contentType, string(body), 1<<20), statusOf(contentType, string(body), 1+int(size)))
		}
	})
}
