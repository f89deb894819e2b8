package admin

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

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
	"target": targetOf,
	"list":   func(v *view, all []*overrides.Override) listing { return listing{v, all} },
}).Parse(pageHTML))

// listing is some overrides on a page.
type listing struct {
	*view
	All []*overrides.Override
}

// roughly writes a length of time in its two largest units.
func roughly(d time.Duration) string {
	var parts []string
	left := int64(d.Round(time.Second) / time.Second)
	for i, size := range []int64{86400, 3600, 60, 1} {
		if n := left / size; n > 0 || len(parts) > 0 || size == 1 {
			parts, left = append(parts, fmt.Sprint(n, " ", []string{"d", "h", "min", "s"}[i])), left%size
		}
	}
	if len(parts) == 1 || strings.HasPrefix(parts[1], "0") {
		return parts[0]
	}
	return parts[0] + " " + parts[1]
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

func targetOf(o *overrides.Override) string {
	switch {
	case o.IP.IsValid():
		return "ip=" + o.IP.String()
	case o.Identity != "":
		return "identity=" + o.Identity
	default:
		return "attr=" + o.Attr
	}
}

// chart is the hour, in a box of 600 by 100.
type chart struct {
	Peak int64
	Bars []bar
}

type bar struct {
	journal.Counts
	X, Ago                    int
	Top, Middle, Lower, Upper float64
}

func barsOf(minutes [journal.Minutes]journal.Counts) (c chart) {
	for _, m := range minutes {
		c.Peak = max(c.Peak, m.Admitted+m.Rejected)
	}
	height := func(n int64) float64 { return max(float64(n)*97/float64(max(c.Peak, 1)), float64(min(n, 1))*1.5) } // a few still show
	for i, m := range minutes {
		b := bar{Counts: m, X: 10*i + 1, Ago: len(minutes) - 1 - i, Lower: height(m.Admitted), Upper: height(m.Rejected)}
		b.Middle, b.Top = 100-b.Lower, 100-b.Lower-b.Upper
		c.Bars = append(c.Bars, b)
	}
	return c
}
