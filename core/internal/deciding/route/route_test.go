package route

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var spellings = map[string]string{
	"/":                    "/",
	"/*":                   "/*",
	"get  /users/:id/":     "GET /users/{id}",
	"/users/{user-id}":     "/users/{user-id}",
	"/m/{model}:count":     "/m/{model}:count",
	"/m/:model:count":      "/m/{model}:count",
	`/m/:model\:count`:     "/m/{model}:count",
	"/list%5B1%5D":         "/list[1]",
	"POST /files/*path":    "POST /files/*",
	"/files/{path...}":     "/files/*",
	"/exact/{$}":           "/exact",
	`/v1/things\:batchGet`: "/v1/things:batchGet",
}

func TestParseRule(t *testing.T) {
	for text, want := range spellings {
		p, err := ParseRule(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, p.String())
	}
	for text, want := range map[string]string{
		"users":                  "not a route",
		"GET POST /a":            "not a route",
		"GTE /a":                 "not a method",
		"HEAD /a":                "write GET /a",
		"/a?b=1":                 "the path alone",
		"/a/*/b":                 "misplaced *",
		"/a*":                    "misplaced *",
		"/a/*.png":               "misplaced *",
		"/api/*-health":          "misplaced *",
		"/api/*_health":          "misplaced *",
		"/api/*health":           "misplaced *",
		"/api/**":                "misplaced *",
		"/m/*:count":             "as in {name}:cancel",
		"/m/{name...}:count":     "misplaced *",
		"/m/{name=**}":           "misplaced *",
		"/a/{rest...}/b":         "misplaced *",
		"/a/{b}{rest...}":        "misplaced *",
		"/users/{id:[0-9]+}":     "no regular expressions",
		"/m/{from}:{to}":         "one whole segment",
		"/api/:name-health":      "one whole segment",
		"/api/{name}-health":     "one whole segment",
		"/files/:name.json":      "one whole segment",
		"/files/{name}.{type}":   "one whole segment",
		"/trips/:from-:to":       "one whole segment",
		"/m/:model:count/x":      "one whole segment",
		"/m/{model}:":            "one whole segment",
		"/a/{b,c}":               "one whole segment",
		"/a/{$}/b":               "one whole segment",
		"/a/{$}:b":               "one whole segment",
		"/a/:":                   "one whole segment",
		"/v[12]/a":               "only that very text",
		"/a/(b|c)":               "only that very text",
		"/users/<id>":            "only that very text",
		"/a//b":                  `segment ""`,
		"/a/../b":                `segment ".."`,
		"/a/{b":                  `segment "{b"`,
		strings.Repeat("/a", 65): "too deep",
	} {
		_, err := ParseRule(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestAnEndpointMayHaveItsRoutersSyntax(t *testing.T) {
	for text, want := range map[string]string{"/users/{id:[0-9]+}": "/users/{}", "/users/:user-id": "/users/{}", "/files/*name": "/files/*"} {
		p, err := ParseEndpoint(text)
		require.NoError(t, err)
		assert.Equal(t, want, p.Shape())
	}
	for text, want := range map[string]string{"/a/*/b": "misplaced *", "/a//b": `segment ""`, "/a/../b": `segment ".."`, "/a/{b": `segment "{b"`} {
		_, err := ParseEndpoint(text)
		assert.ErrorContains(t, err, want, text)
	}
}

// A shape is part of the stored names of a route's counters.
func TestChisVerbKeepsItsShape(t *testing.T) {
	assert.Equal(t, "/m/{}/{model}:count", Parse(AnyMethod, "/m/{org}/{model}:count").Shape())
}

func TestAVerbComesBetweenALiteralAndAParameter(t *testing.T) {
	order := []string{"/m/a:b:count", "/m/{x}:count", "POST /m/{x}", "/m/*"}
	var table Table[string]
	for _, text := range append([]string{"/m/{x}:b", "/m/{x}:coun", "GET /m/{x}:count"}, order...) {
		p, err := ParseRule(text)
		require.NoError(t, err)
		_, added := table.Add(p, text)
		require.True(t, added)
	}
	for i, want := range append(order, "") {
		assert.Equal(t, want, table.Match(MethodOf("POST"), "/m/a:b:count/", order[:i]))
	}
	assert.Equal(t, "/m/*", table.Match(MethodOf("POST"), "/m/a:count/b", nil))
}

func TestAVerbReachesTheRoutesThatCanHaveIt(t *testing.T) {
	rule := Parse(AnyMethod, "/m/{x}:count")
	for route, want := range map[string]bool{
		"/m/:y": true, `/m/:y\:count`: true, "/m/{y}:count": true, "/m/a:count": true, "/m/*rest": true,
		`/m/:y\:other`: false, "/m/a": false, "/m/:y/z": false,
	} {
		assert.Equal(t, want, rule.Reaches(Parse(AnyMethod, route)), route)
	}
}

func TestEverySpellingOfAVerbLeavesTheSameValue(t *testing.T) {
	p := Parse(AnyMethod, "/{org}/{model}:count")
	for _, value := range []string{"a:8b", "a:8b:count", "a:8b:COUNT", "a:8b:count:1", "a:8b:count.json"} {
		assert.Equal(t, "a:8b", p.WithoutVerb("model", value))
		assert.Equal(t, value, p.WithoutVerb("org", value))
	}
}

func TestMatchOrder(t *testing.T) {
	order := []string{"GET /a/b/c", "/a/b/c", "/a/b/{x}", "GET /a/{x}/c", "/a/b/c/*", "/a/{x}/c/*", "GET /a/b/*", "/a/b/*", "GET /a/{x}/*", "/a/*", "/*"}
	var table Table[string]
	for _, text := range append([]string{"POST /a/b/c", "/a/b/c/d", "/b/*"}, order...) {
		p, err := ParseRule(text)
		require.NoError(t, err)
		_, added := table.Add(p, text)
		require.True(t, added)
	}
	for i, want := range append(order, "") {
		assert.Equal(t, want, table.Match(MethodOf("HEAD"), "/a/b/c/", order[:i]))
	}
	assert.Equal(t, "/a/b/*", table.Match(OtherMethod, "/a/b//", nil), "a parameter is not empty")
	twin, added := table.Add(Parse(AnyMethod, "/a/b/:y"), "")
	assert.False(t, added)
	assert.Equal(t, "/a/b/{x}", twin)
}

func TestSpellings(t *testing.T) {
	u, err := url.Parse("/a/../b%2fc%20d")
	require.NoError(t, err)
	assert.Equal(t, []string{"/p/b/c d", "/p/a/../b/c d", "/p/b%2Fc d", "/p/a/../b%2Fc d"}, Spellings(nil, "/p", u))
	p := Parse(AnyMethod, "/p/{x}")
	assert.Equal(t, "b/c d", p.Value("x", "/p/b%2Fc d"))
	assert.Empty(t, p.Value("x", "/p/b/c")+p.Value("x", "/q/b")+p.Value("x", "/p")+p.Value("y", "/p/b"))
}

func FuzzRule(f *testing.F) {
	for text := range spellings {
		f.Add(text, "/users/1")
	}
	f.Fuzz(func(t *testing.T, text, path string) {
		Parse(AnyMethod, path).Value("id", text)
		AppendVerbSpellings([]string{path}, &url.URL{RawPath: text})
		p, err := ParseRule(text)
		if err != nil {
			return
		}
		var table Table[int]
		table.Add(p, 1)
		table.Match(p.Method, path, nil)
		require.Equal(t, 1, table.Match(p.Method, p.Path(), nil), "a rule matches its own pattern")
		require.True(t, p.Reaches(p))
	})
}
