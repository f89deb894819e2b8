package route

import (
	"net/url"
	"path"
	"regexp"
	"strings"
)

// Spellings appends the ways in which something behind us may read a request's
// path, the cleanest first: cleaned or as sent, and with an escaped slash as a
// separator or as text. Nearly every request has just one.
func Spellings(into []string, prefix string, u *url.URL) []string {
	into = appendSpelling(into, prefix+u.Path)
	if u.RawPath == "" {
		return into
	}
	if strings.Contains(u.RawPath, "%2F") || strings.Contains(u.RawPath, "%2f") {
		if kept, err := url.PathUnescape(keepSlashes.Replace(u.RawPath)); err == nil {
			into = appendSpelling(into, prefix+kept)
		}
	}
	return into
}

// Bare returns a path without what some routers take for a format or a parameter,
// as in /login.json and /login;x=1.
func Bare(path string) string {
	if strings.IndexByte(path, ';') >= 0 {
		path = matrixParams.ReplaceAllString(path, "")
	}
	dot := strings.LastIndexByte(path, '.')
	if dot <= 0 || path[dot-1] == '/' {
		return path
	}
	extension := strings.TrimSuffix(path[dot:], "/")
	if strings.Contains(extension, "/") { // the dot is in an earlier segment
		return path
	}
	return path[:dot]
}

var matrixParams = regexp.MustCompile(`;[^/]*`)

var keepSlashes = strings.NewReplacer("%2F", "%252F", "%2f", "%252F")

func appendSpelling(into []string, p string) []string {
	if mayBeUnclean(p) {
		into = append(into, path.Clean(p))
	}
	return append(into, p)
}

// mayBeUnclean reports whether a segment is empty, or starts with a dot.
func mayBeUnclean(path string) bool {
	for i := 1; i < len(path); i++ {
		if path[i-1] == '/' && (path[i] == '/' || path[i] == '.') {
			return true
		}
	}
	return false
}

// Matches reports whether the pattern covers a path, whatever the method.
func (p Pattern) Matches(path string) bool {
	_, matches := p.match("", path)
	return matches && (p.Verb == "" || p.Verb == VerbOf(path))
}

// Value returns a parameter's value in a path, or "" if the pattern lacks the
// parameter or does not match.
func (p Pattern) Value(name, path string) string {
	value, _ := p.match(name, path)
	return p.WithoutVerb(name, strings.ReplaceAll(value, "%2F", "/"))
}

// match goes by the segments, whatever the verb.
func (p Pattern) match(name, path string) (value string, matches bool) {
	rest := trimSlash(path)
	for _, s := range p.Segments {
		if rest == "" {
			return "", false
		}
		var text string
		text, rest = cut(rest)
		if s.Param && s.Text == name {
			value = text
		} else if !s.Param && s.Text != text {
			return "", false
		}
	}
	if rest != "" && !p.Prefix {
		return "", false
	}
	return value, true
}
