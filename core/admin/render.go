package admin

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

var (
	//go:embed *.html
	pages embed.FS
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

// contentPolicy lets the page run its own script and style, and nothing else.
var contentPolicy = fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
	hashSource(pageJS), hashSource(pageCSS))

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

const (
	shownClients  = 15
	shownHeaviest = 10
)

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"css":        func() template.CSS { return template.CSS(pageCSS) },
	"js":         func() template.JS { return template.JS(pageJS) },
	"text":       spell.Printable,
	"clock":      func(t time.Time) string { return t.UTC().Format(time.TimeOnly) },
	"stamp":      func(t time.Time) string { return t.UTC().Format("2 Jan 15:04 MST") },
	"left":       func(now, until time.Time) string { return spell.Duration(until.Sub(now)) },
	"breakable":  breakable,
	"join":       func(parts []string) string { return strings.Join(parts, ", ") },
	"top":        func(all []journal.Heavy) []journal.Heavy { return journal.First(all, shownHeaviest) },
	"worst":      func(all []journal.Offender) []journal.Offender { return journal.First(all, shownClients) },
	"byAddress":  func(ip string) lookup { return lookup{IP: ip} },
	"byIdentity": func(id string) lookup { return lookup{Identity: spell.AsTyped(id)} },
	"whose":      lookupForTarget,
	"number":     grouped,
	"bars":       barsOf,
	"lookup":     lookupFor,
	"target":     writeTarget,
	"client":     overrides.Client,
	"what":       overrides.What,
	"list":       func(v *view, all []api.Override) listing { return listing{v, all} },
}).ParseFS(pages, "*.html"))

// listing is some overrides on a page.
type listing struct {
	*view
	All []api.Override
}

func grouped(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// breakable splits a text after each colon, where an IPv6 address may go on to the next line.
func breakable(text string) []string { return strings.SplitAfter(text, ":") }
