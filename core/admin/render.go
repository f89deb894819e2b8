package admin

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

var (
	//go:embed page.html
	pageHTML string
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

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"css":    func() template.CSS { return template.CSS(pageCSS) },
	"js":     func() template.JS { return template.JS(pageJS) },
	"text":   spell.Printable,
	"clock":  func(t time.Time) string { return t.UTC().Format(time.TimeOnly) },
	"stamp":  func(t time.Time) string { return t.UTC().Format("2 Jan 15:04 MST") },
	"left":   func(now, until time.Time) string { return roughly(until.Sub(now)) },
	"span":   roughly,
	"number": grouped,
	"bars":   barsOf,
	"lookup": lookupFor,
	"target": writeTarget,
	"client": overrides.Client,
	"what":   overrides.What,
	"list":   func(v *view, all []api.Override) listing { return listing{v, all} },
}).Parse(pageHTML))

// listing is some overrides on a page.
type listing struct {
	*view
	All []api.Override
}

// roughly writes a length of time in its two largest units.
func roughly(d time.Duration) string {
	units := []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "min"}, {time.Second, "s"}}

	d = d.Round(time.Second)
	for len(units) > 1 && d < units[0].size {
		units = units[1:]
	}
	text := fmt.Sprintf("%d %s", d/units[0].size, units[0].name)
	if rest := d % units[0].size; len(units) > 1 && rest >= units[1].size {
		text += fmt.Sprintf(" %d %s", rest/units[1].size, units[1].name)
	}
	return text
}

func grouped(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func lookupFor(c journal.Client) lookup {
	l := lookup{Identity: c.Identity, Attr: c.Attr, Plan: c.Plan}
	if c.IP.IsValid() {
		l.IP = c.IP.String()
	}
	return l
}
