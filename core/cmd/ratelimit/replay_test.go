package main

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
)

const (
	nginxLine = `192.0.2.1 - - [09/Mar/2030:14:00:00 +0200] "GET /a HTTP/1.1" 200 5 "-" "curl"` + "\r\n"
	caddyLine = `{"ts":1899288001.5,"request":{"remote_ip":"192.0.2.1","method":"GET","uri":"/a"},"status":200}` + "\n"
)

type totals struct{ Requests, Rejected, Unreadable int }

func TestReplay(t *testing.T) {
	server := redistest.Start(t)
	limits := file(t, "limits.yaml", "store: {type: redis, url: '"+server.URL()+"'}\ndefault: [3/minute, {rate: 1/hour, key: 'header:Key'}]")
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write([]byte(strings.Repeat(caddyLine, 3)))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	plain := nginxLine + "damaged\n" + nginxLine

	assert.Equal(t, totals{5, 2, 1}, result[totals](t, "replay", limits, file(t, "caddy.log.gz", zipped.String()), file(t, "access.log", plain)))
	assert.Equal(t, totals{2, 0, 1}, result[totals](t, "replay", limits, file(t, "cr.log", strings.NewReplacer("\r\n", "\r", "\n", "\r").Replace(plain))))
	out := run(t, plain+strings.Repeat(nginxLine, 3), "replay", limits)
	assert.Empty(t, out.stderr, "a progress bar is for a terminal")
	for _, want := range []string{
		"5 requests", "2 rejected (40.00%)", "1 unreadable; the first is /dev/stdin:2: damaged",
		"3/minute 3/1m 5 2 1 5 5 5", "192.0.2.1 5 2 40.00%", "a log does not show its key, header:Key",
	} {
		assert.Contains(t, words(out.stdout), want)
	}
	assert.Zero(t, server.ScriptCalls())

	out = run(t, "damaged\n", "replay", limits)
	assert.Equal(t, 1, out.code)
	assert.Contains(t, out.stderr, "Caddy")
}

func TestTextFromTheLogStaysText(t *testing.T) {
	line := strings.Replace(nginxLine, "- - ", `- <script>alert(1)</script>\x1B[2J `, 1)
	limits, page := file(t, "limits.yaml", "default: 1/minute"), filepath.Join(t.TempDir(), "report.html")
	out := run(t, line+line+"\x1b]0;<img src=x>\a\n", "replay", limits, "--html", page)
	assert.Contains(t, out.stdout, `<script>alert(1)</script>\x1b[2J`)
	assert.NotContains(t, out.stdout, "\x1b")
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), "&lt;script&gt;")
	assert.Contains(t, string(html), "<svg")
	assert.NotRegexp(t, `<script|<img|<link`, string(html))
}

func TestThePageOverwritesNoInput(t *testing.T) {
	limits, log := file(t, "limits.yaml", "default: 1/minute"), file(t, "access.log", nginxLine)
	for _, input := range []string{limits, log} {
		assert.Contains(t, run(t, "", "replay", limits, log, "--html", input).stderr, "would overwrite")
	}
	assert.Equal(t, totals{Requests: 1}, result[totals](t, "replay", limits, log))
}
