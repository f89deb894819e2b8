package accesslog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var noon = time.Date(2030, 3, 9, 12, 0, 0, 0, time.UTC).UnixMicro()

var readable = map[string]Entry{
	`192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "GET /a?b=c HTTP/1.1" 200 5`:                                       {Peer: "192.0.2.1", Path: "/a", Query: "b=c"},
	`2001:db8::1 - ann lee [09/Mar/2030:17:30:00 +0530] "GET /a%2Fb HTTP/2.0" 200 - "-" "x \"y\" \\"`:              {Peer: "2001:db8::1", User: "ann lee", Path: "/a/b", RawPath: "/a%2Fb"},
	`10.0.0.1 - - [09/Mar/2030:07:00:00 -0500] "GET /\"q\x22 HTTP/1.1" 200 5 "-" "a \"b" "198.51.100.7, 10.0.0.2"`: {Peer: "10.0.0.1", Path: `/"q"`, Forwarded: "198.51.100.7, 10.0.0.2"},
	`example.com:443 192.0.2.1 - "" [09/Mar/2030:12:00:00 +0000] "GET http://example.com/a HTTP/1.0" 200 5`:        {Peer: "192.0.2.1", Path: "/a"},
	`192.0.2.1 - x [01/Jan/2001:00:00:00 +0000] \x22y [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:         {Peer: "192.0.2.1", Path: "/", User: `x [01/Jan/2001:00:00:00 +0000] "y`},
	`10.0.0.1 - - [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl" "10.0.0.2:8080"`:                  {Peer: "10.0.0.1", Path: "/"},
	`10.0.0.1 ident ann [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                                       {Peer: "10.0.0.1", Path: "/", User: "ann"},
	`example.com host.example - - [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                             {Peer: "host.example", Path: "/", Named: true},
	`[GIN] 2030/03/09 - 12:00:02 | 200 | 2.5s | ::1 | GET "/a|%?b"`:                                                {Peer: "::1", Path: "/a|%", Query: "b", Zoneless: true},

	`{"level":"info","ts":1899288000.5,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","uri":"/a?b=\u0063","headers":{"uri":["x"]}},"user_id":"ann","duration":0.5,"status":200}`: {Peer: "192.0.2.1", User: "ann", Path: "/a", Query: "b=c"},
	`{"ts":"2030-03-09T13:00:00.000+0100","request":{"remote_addr":"[::1]:80","method":"GET","uri":"/"},"status":200}`:                                                                                     {Peer: "::1", Path: "/"},
	`{"duration":1,"request":{"client_ip":"192.0.2.1","method":"GET","remote_ip":"10.0.0.1","uri":"/"},"status":200,"ts":1899288001000,"user_id":"ann"}`:                                                   {Peer: "192.0.2.1", User: "ann", Path: "/"},
}

var unreadable = map[string]error{
	`hello`: errFormat,
	`192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "\x16\x03\x01" 400 5`:                           errRequest,
	`192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "GET /cut`:                                      errCut,
	`192.0.2.1 - - [31/Feb/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                         errTime,
	`192.0.2.1 - - [09/Mar/9030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                         errTime,
	`192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 0.003 200`:                     errStatus,
	`192.0.2.999 - - [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                       errClient,
	`web | 192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                   errFormat,
	`{"level":"info","ts":1899288000,"msg":"serving"}`:                                          errNoRequest,
	`{"level":"info","time":"2030-03-09T12:00:00Z","message":"Starting provider"}`:              errNoRequest,
	`{"level":"info","msg":"done","http_method":"GET","status_code":200}`:                       errFields,
	`{"ts":1899288000,"request":{"remote_ip":"10.0.0.1","method":"GET","uri":"/"}}`:             errStatus,
	`{"ts":1899288000,"request":{"remote_ip":"10.0.0.1","method":"GET","uri":"/"},"status":200`: errCut,
	`[GIN] 2030/03/09 - 12:00:00 | 200 | 1ms | 192.0.2.1 | GET "/cu`:                            errCut,
}

func TestFormats(t *testing.T) {
	var got Entry
	for line, want := range readable {
		want.Time, want.Method, want.Status = noon, "GET", 200
		assert.NoError(t, new(parser).parse(line, &got), line)
		assert.Equal(t, want, got, line)
	}
	for line, want := range unreadable {
		assert.Equal(t, want, new(parser).parse(line, &got), line)
	}
}

func TestARequestWithoutAStatusIsOne(t *testing.T) {
	for _, line := range []string{
		`192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "GET /ws HTTP/1.1" 0 0 "-" "-" 2 "r@file" "http://10.0.0.1:80" 1ms`,
		`{"ClientHost":"192.0.2.1","DownstreamStatus":0,"RequestMethod":"GET","RequestPath":"/ws","StartUTC":"2030-03-09T12:00:00Z"}`,
		`{"ts":1899288000,"logger":"http.log.access","request":{"remote_ip":"192.0.2.1","method":"GET","uri":"/ws"},"status":0}`,
	} {
		var got Entry
		require.NoError(t, new(parser).parse(line, &got), line)
		assert.Equal(t, Entry{Time: noon, Peer: "192.0.2.1", Method: "GET", Path: "/ws"}, got)
	}
}

func TestCaddysOtherLinesAreNoRequests(t *testing.T) {
	const request = `"request":{"remote_ip":"192.0.2.1","method":"GET","uri":"/dead"},"status":502}` + "\n"
	paths, summary, err := read(`{"level":"warn","ts":1899287990,"logger":"admin","msg":"admin endpoint disabled"}` + "\n" +
		`{"level":"info","ts":1899287991,"msg":"serving initial configuration"}` + "\n" +
		`{"level":"error","ts":1899288000,"logger":"http.log.error.log0","msg":"connection refused",` + request +
		`{"level":"warn","ts":1899288000,"logger":"http.handlers.reverse_proxy","msg":"aborting",` + request +
		`{"level":"error","ts":1899288000,"logger":"http.log.access.log0","msg":"handled request",` + request)
	require.NoError(t, err)
	assert.Equal(t, "/dead", paths)
	assert.Zero(t, summary.Unreadable)
}

func TestIPv6WithAPortAndNoBrackets(t *testing.T) {
	format, err := NewFormat(`$time_iso8601 $remote_addr $status "$request"`, nil)
	require.NoError(t, err)
	for peer, want := range map[string]string{
		"2001:db8:1:1:a:b:c:d:50718": "2001:db8:1:1:a:b:c:d", "2001:db8:1:1:a:b:c:d:443": "2001:db8:1:1:a:b:c:d", "2001:db8::d:50718": "2001:db8::d",
	} {
		var got Entry
		require.NoError(t, (&parser{Format: format}).parse("2030-03-09T12:00:00Z "+peer+` 200 "GET / HTTP/1.1"`, &got))
		assert.Equal(t, want, got.Peer)
	}
}

func FuzzLine(f *testing.F) {
	for line := range readable {
		f.Add(line)
	}
	for line := range unreadable {
		f.Add(line)
	}
	combined, err := NewFormat(`$remote_addr $time_local $request "$http_user_agent" $status`, nil)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, line string) {
		var e Entry
		_ = (&parser{Format: combined}).parse(line, &e)
		if new(parser).parse(line, &e) == nil {
			require.Equal(t, !e.Named, isAddress(e.Peer))
			require.LessOrEqual(t, len(e.Path), 3*len(line))
			require.Greater(t, e.Time, int64(0))
		}
	})
}

// at writes one line for each second after noon, with its place as the path.
func at(name string, seconds ...int) (log string) {
	for i, s := range seconds {
		log += fmt.Sprintf("192.0.2.1 - - [09/Mar/2030:12:00:%02d +0000] \"GET /%s%d HTTP/1.1\" 200 5\n", s, name, i)
	}
	return log
}

func read(logs ...string) (paths string, summary Summary, err error) {
	var sources []Source
	for i, log := range logs {
		sources = append(sources, Source{fmt.Sprint("log", i), strings.NewReader(log)})
	}
	summary, err = Read(sources, Format{}, func(e *Entry) { paths += e.Path })
	return paths, summary, err
}

func zipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprint(w, text)
	require.NoError(t, w.Close())
	return packed.String()
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	log := at("a", 1, 2)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	require.NoError(t, err)
	for _, variant := range []string{"\ufeff" + log, strings.ReplaceAll(log, "\n", " \r\n\r\n"), strings.TrimSpace(log), utf16, zipped(t, log)} {
		paths, summary, err := read(variant)
		require.NoError(t, err)
		assert.Equal(t, "/a0/a1", paths)
		assert.Zero(t, summary)
	}
}

func TestOrder(t *testing.T) {
	paths, _, err := read(at("a", 9, 5, 5, 7), "", at("b", 1, 6, 2), at("c", 8))
	require.NoError(t, err)
	assert.Equal(t, "/b0/b2/a1/a2/b1/a3/c0/a0", paths)

	var last, count int64
	log := at("future", 59) + strings.Repeat(at("a", 2), maxHeld/2) + at("late", 1) + strings.Repeat(at("a", 3), 2*maxHeld)
	_, err = Read([]Source{{"log", strings.NewReader(log)}}, Format{}, func(e *Entry) {
		require.GreaterOrEqual(t, e.Time, last)
		last, count = e.Time, count+1
	})
	require.NoError(t, err)
	assert.EqualValues(t, strings.Count(log, "\n"), count)
}

func TestUnreadableLines(t *testing.T) {
	paths, summary, err := read(at("a", 1) + "\nhello\n" + at(strings.Repeat("x", 3*maxLine), 2) + at("b", 3))
	require.NoError(t, err)
	assert.Equal(t, "/a0/b0", paths)
	assert.Equal(t, Summary{2, &Unreadable{"log0", 3, "hello", errFormat.Error()}, map[string]int{errFormat.Error(): 1, errTooLong.Error(): 1}}, summary)

	for log, want := range map[string]string{"": "the log is empty", "hello": "log0 has no readable line", zipped(t, at("a", 1, 2))[:40]: "file is complete"} {
		_, _, err = read(log)
		assert.ErrorContains(t, err, want)
	}
}
