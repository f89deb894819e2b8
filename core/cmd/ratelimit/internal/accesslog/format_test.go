package accesslog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Traefik wrote these files. The logs of Gin, Echo and nginx are tested in examples, on the programs themselves.
func TestTraefiksOwnLogs(t *testing.T) {
	names, _ := filepath.Glob("testdata/traefik-*.log")
	require.Len(t, names, 2)
	for _, name := range names {
		file, err := os.Open(name)
		require.NoError(t, err)
		var got []string
		summary, err := Read([]Source{{name, file}}, Format{}, func(e *Entry) {
			got = append(got, fmt.Sprintf("%s>%s %s %s?%s %d%s", e.Forwarded, e.Peer, e.Method, e.Path, e.Query, e.Status, e.User))
		})
		require.NoError(t, errors.Join(err, file.Close()))
		assert.Zero(t, summary)
		assert.Equal(t, []string{
			"198.51.100.1>192.0.2.9 GET /api/user?page=2 200", "198.51.100.1>192.0.2.9 POST /login? 200", "2001:db8::1>192.0.2.9 GET /a b? 200",
		}, got, name)
	}
}

func TestDescribedFormats(t *testing.T) {
	const common = `192.0.2.1 - - [09/Mar/2030:12:00:00 +0000] "GET /a?b HTTP/1.1" 200 5`
	for name, c := range map[string]struct {
		format, line string
		fields       map[string]string
	}{
		"a whole directive": {
			format: "log_format main escape=default '$remote_addr - $remote_user [$time_local] '\n  '\"$request\" $status $body_bytes_sent';", line: common,
		},
		"values with spaces": {
			format: `$upstream_addr $time_local ${remote_addr} $request $status rt=$request_time`,
			line:   `10.0.0.1:80, 10.0.0.2:80 09/Mar/2030:12:00:01 +0000 192.0.2.1 GET /a?b HTTP/1.1 200 rt=1.200`,
		},
		"tabs": {format: `$msec\t$remote_addr\t$request_method\t$uri$is_args$args\t$status`, line: "1899288000.000\t192.0.2.1\tGET\t/a?b\t200"},
		"AWS ALB": {
			format: `$type $time_iso8601 $elb $remote_addr $target $t1 $t2 $t3 $status $target_status $received $sent "$request" $rest`,
			line:   `https 2030-03-09T12:00:00.000000Z app/lb/50dc 192.0.2.1:2817 10.0.0.1:80 0.000 0.001 0.000 200 200 34 366 "GET https://example.com:443/a?b HTTP/1.1" "curl" - -`,
		},
		"Envoy": {
			format: `[$time_iso8601] "$request" $status $flags $received $sent $duration $upstream "$http_x_forwarded_for" $rest`,
			line:   `[2030-03-09T12:00:00.000Z] "GET /a?b HTTP/2" 200 - 154 0 226 100 "192.0.2.1" "curl" "id" "example.com" "10.0.0.1:80"`,
		},
		"Compose":    {format: `$service | $line`, line: "web-1  | " + common},
		"Kubernetes": {format: `$time $stream $flag $line`, line: "2030-03-09T12:00:01Z stdout F " + common},
		"Docker":     {fields: map[string]string{"line": "log"}, line: fmt.Sprintf(`{"log":%q,"stream":"stdout"}`, common+"\n")},
		"JSON behind a prefix": {
			format: `$pod $line`, fields: map[string]string{"Time": "at", "ip": "client.ip", "request": "http.request", "status": "code", "user": "user"},
			line: `web-1 {"at":1899288000000,"client":{"ip":"192.0.2.1"},"http.request":"GET /a?b HTTP/1.1","code":"200","user":"-"}`,
		},
	} {
		format, err := NewFormat(c.format, c.fields)
		require.NoError(t, err, name)
		var got Entry
		require.NoError(t, (&parser{Format: format}).parse(c.line, &got), name)
		assert.Equal(t, Entry{Time: noon, Peer: "192.0.2.1", Method: "GET", Path: "/a", Query: "b", Status: 200}, got, name)
		assert.Error(t, (&parser{Format: format}).parse(c.line[:30], &got), name)
	}
}

func TestDescriptionsThatCannotWork(t *testing.T) {
	for format, want := range map[string]string{
		`$remote_addr "$request" $status`: "lacks $time_local", ` - [] "" `: "single quotes", `$msec $remote_addr$status $request`: "nothing stands between",
	} {
		_, err := NewFormat(format, nil)
		assert.ErrorContains(t, err, want)
	}
	_, err := NewFormat("", map[string]string{"staus": "code"})
	assert.ErrorContains(t, err, `did you mean "status"?`)
	_, err = NewFormat("", map[string]string{"time": "at"})
	assert.ErrorContains(t, err, "lacks ip")
}
