package accesslog

import (
	"cmp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// parseJSON reads Caddy's, Traefik's and Echo's lines, whose names do not clash.
func parseJSON(line string, e *Entry) error {
	if !strings.HasSuffix(line, "}") {
		return errCut
	}
	var took time.Duration
	var ended, started gjson.Result
	var known bool
	var logger string
	gjson.Parse(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "ts", "time":
			ended = value
		case "logger":
			logger = value.Str
		case "StartUTC":
			started = value
		case "duration":
			took = time.Duration(value.Num * 1e9)
		case "latency":
			took = time.Duration(value.Num)
		case "user_id", "ClientUsername":
			e.User = present(value.Str)
		case "status", "DownstreamStatus":
			e.Status = statusOf(value.Raw)
		case "remote_ip", "ClientHost":
			e.Peer, known = value.Str, true
		case "method", "RequestMethod":
			e.Method = value.Str
		case "uri", "RequestPath":
			e.setTarget(value.Str)
		case "request":
			if value.IsObject() {
				known = true
				parseCaddyRequest(value, e)
			}
		}
		return true
	})
	switch {
	case strings.HasPrefix(logger, "http.") && !strings.HasPrefix(logger, "http.log.access"):
		return errNoRequest // Caddy's errors and handlers repeat a request that its access log has too
	case !known && isMessage(line):
		return errNoRequest
	case !known:
		return errFields
	}
	if started.Exists() {
		ended, took = started, 0
	}
	e.Time = timeOf(cmp.Or(ended.Str, ended.Raw))
	e.began(took)
	return nil
}

// isMessage tells what a server says as it starts or runs from a request in an unknown format.
func isMessage(line string) bool {
	has := func(name string) bool { return gjson.Get(line, name).Exists() }
	lower := strings.ToLower(line)
	mayBeARequest := strings.Contains(lower, "status") && strings.Contains(lower, "method")
	return has("level") && (has("msg") || has("message")) && !mayBeARequest
}

func parseCaddyRequest(request gjson.Result, e *Entry) {
	var client string
	request.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "client_ip":
			client = value.Str
		case "remote_ip", "remote_addr":
			e.Peer = value.Str
		case "method":
			e.Method = value.Str
		case "uri":
			e.setTarget(value.Str)
		case "headers":
			e.Forwarded = listOf(value.Get("X-Forwarded-For"))
		}
		return true
	})
	if client != "" && client != e.Peer { // Caddy has seen through its own trusted proxies
		e.Peer, e.Forwarded = client, ""
	}
}

// listOf returns a value's text, or an array's joined as a header's lines are.
func listOf(value gjson.Result) (text string) {
	if !value.IsArray() {
		return value.String()
	}
	var all []string
	for _, item := range value.Array() {
		all = append(all, item.Str)
	}
	return strings.Join(all, ", ")
}
