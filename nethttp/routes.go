package ratelimit

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

// Verify checks the engine's rules against the routes of a ServeMux, and against
// any that are listed, as in "GET /users/{id}". Another router's routes have to
// be listed; a reverse proxy's is "/*". Call it after adding them all.
func Verify(engine *core.Engine, router http.Handler, routes ...string) error {
	if mux, ok := router.(*http.ServeMux); ok {
		routes = appendPatterns(routes, reflect.ValueOf(mux).Elem().FieldByName("tree"))
	}
	if len(routes) == 0 {
		return errors.New("ratelimit: Verify found no routes; pass the ServeMux itself, or list the routes after the router")
	}
	return adapter.Verify(engine, routes)
}

// appendPatterns reads the patterns out of a ServeMux's tree, which has no
// method that lists them. It only reads, and TestVerify pins the layout.
func appendPatterns(routes []string, v reflect.Value) []string {
	switch v.Kind() {
	case reflect.Pointer:
		return appendPatterns(routes, v.Elem())
	case reflect.Slice, reflect.Map:
		for _, element := range v.Seq2() {
			routes = appendPatterns(routes, element)
		}
	case reflect.Struct:
		if text := v.FieldByName("str"); v.Type().Name() == "pattern" && text.Kind() == reflect.String {
			return append(routes, routeOf(text.String()))
		}
		for i := range v.NumField() {
			routes = appendPatterns(routes, v.Field(i))
		}
	default: // handlers among them
	}
	return routes
}

// routeOf spells a ServeMux's pattern as a route: with its method, and without its host.
func routeOf(pattern string) string {
	first := strings.Fields(pattern)[0]
	if isMethod := !strings.Contains(first, "/"); isMethod {
		return first + " " + pathOf(pattern)
	}
	return pathOf(pattern)
}

// router is what a middleware knows of the router behind it or in front of it.
type router struct {
	// pattern is that of WithPattern, and mux the next handler. Either may be nil.
	pattern func(*http.Request) string
	mux     *http.ServeMux
}

func (rt router) patternOf(r *http.Request) string {
	if rt.pattern != nil {
		return rt.pattern(r)
	}
	return pathOf(rt.wholePattern(r))
}

// wholePattern may have a method and a host.
func (rt router) wholePattern(r *http.Request) string {
	switch {
	case rt.mux == nil:
		return r.Pattern
	case r.Method == http.MethodConnect && !isRouted(rt.mux, r): // its redirect reports the client's own path
		return ""
	default:
		_, pattern := rt.mux.Handler(r)
		return pattern
	}
}

// isRouted reports whether a mux has a route for a CONNECT, and does not redirect it.
func isRouted(mux *http.ServeMux, r *http.Request) bool {
	handler, _ := mux.Handler(r)
	return reflect.TypeOf(handler) != reflect.TypeOf(http.RedirectHandler("/", http.StatusTemporaryRedirect))
}

// takesAny reports whether a ServeMux's pattern names no method. Those of other
// routers never name one.
func (rt router) takesAny(r *http.Request) bool {
	isMux := rt.pattern == nil && (rt.mux != nil || routedByMux(r))
	return isMux && !strings.ContainsAny(rt.wholePattern(r), " \t")
}

// muxField is where a ServeMux leaves its own copy of r.Pattern. It is only read,
// and the suite's "any method" pins it.
var muxField, hasMuxField = reflect.TypeFor[http.Request]().FieldByName("pat")

func routedByMux(r *http.Request) bool {
	if !hasMuxField {
		return false
	}
	own := reflect.ValueOf(r).Elem().FieldByIndex(muxField.Index)
	return own.Kind() == reflect.Pointer && !own.IsNil() && own.Elem().Field(0).String() == r.Pattern
}

// pathOf drops a ServeMux pattern's method and host, and spells out that a final
// slash covers everything below.
func pathOf(pattern string) string {
	path := pattern[max(strings.IndexByte(pattern, '/'), 0):]
	if strings.HasSuffix(path, "/") {
		return path + "*"
	}
	return path
}

// strippedPrefix returns what StripPrefix took off the path, so that rules can
// go by the path that the client sent.
func strippedPrefix(r *http.Request) string {
	sent, _, _ := strings.Cut(r.RequestURI, "?")
	if sent == r.URL.Path || sent == r.URL.RawPath {
		return ""
	}
	original, err := url.ParseRequestURI(sent)
	if err != nil {
		return ""
	}
	prefix, stripped := strings.CutSuffix(original.Path, r.URL.Path)
	onlyCleaned := path.Clean(prefix) == "/"
	if !stripped || onlyCleaned {
		return ""
	}
	return prefix
}
