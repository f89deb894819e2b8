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
	"/users/{id:[0-9]+}":   "/users/{id}",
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
		"/a//b":                  `segment ""`,
		"/a/../b":                `segment ".."`,
		"/a/{b":                  `segment "{b"`,
		strings.Repeat("/a", 65): "too deep",
	} {
		_, err := ParseRule(text)
		assert.ErrorContains(t, err, want, text)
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
