package route

import (
	"net/url"
	"path"
	"strings"
)

// Spellings appends the ways in which something behind us may read a request's
// path, the cleanest first: cleaned or as sent, and with an escaped slash as a
// separator or as text. Nearly every request has just one.
func Spellings(into []string, prefix string, u *url.URL) []string {
	into = appendSpelling(into, prefix+u.Path)
	if strings.Contains(u.RawPath, "%2F") || strings.Contains(u.RawPath, "%2f") {
		if kept, err := url.PathUnescape(keepSlashes.Replace(u.RawPath)); err == nil {
			into = appendSpelling(into, prefix+kept)
		}
	}
	return into
}

var keepSlashes = strings.NewReplacer("%2F", "%252F", "%2f", "%252F")

func appendSpelling(into []string, p string) []string {
	if strings.Contains(p, "//") || strings.Contains(p, "/.") {
		into = append(into, path.Clean(p))
	}
	return append(into, p)
}

// Value returns a parameter's value in a path, or "" if the pattern lacks the
// parameter or does not match.
func (p Pattern) Value(name, path string) (value string) {
	rest := trimSlash(path)
	for _, s := range p.Segments {
		if rest == "" {
			return ""
		}
		var text string
		if text, rest = cut(rest); s.Param && s.Text == name {
			value = text
		} else if !s.Param && s.Text != text {
			return ""
		}
	}
	if rest != "" && !p.Prefix {
		return ""
	}
	return strings.ReplaceAll(value, "%2F", "/")
}
