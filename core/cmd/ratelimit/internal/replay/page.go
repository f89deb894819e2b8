package replay

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
)

//go:embed page.html
var pageSource string

// WriteHTML writes the report as one page that loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(w, r)
}

// Chart is a bar chart, in percent of its width and height.
type Chart struct {
	Bars []Bar
	// Top is the value at the upper edge. Line, if not zero, is a limit's height.
	Top  int64
	Line float64
	// Labels are spread evenly from the left edge to the right.
	Labels  []string
	Caption string
}

// Bar has a lower part that is within the limits and an upper one that is not.
type Bar struct {
	X, Width, Within, Total float64
	Title                   string
}

// add appends one of so many bars.
func (c *Chart) add(bars int, within, total int64, title string) {
	width := 100 / float64(bars)
	scale := 100 / float64(c.Top)
	c.Bars = append(c.Bars, Bar{
		X:      float64(len(c.Bars)) * width,
		Width:  width * 0.9,
		Within: float64(within) * scale,
		Total:  float64(total) * scale,
		Title:  title,
	})
}

// Traffic charts the admitted and rejected requests over time.
func (r *Report) Traffic() Chart {
	t := &r.timeline
	when := func(i int) string { return time.Unix(t.start+int64(i)*t.width, 0).UTC().Format(time.DateTime) }
	c := Chart{Top: 1, Labels: t.labels()}
	c.Caption = "Requests per " + rate.SpellInterval(time.Duration(t.width)*time.Second) + ", UTC"
	for _, b := range t.buckets {
		c.Top = max(c.Top, int64(b.Requests))
	}
	for i, b := range t.buckets {
		admitted := b.Requests - b.Rejected
		title := fmt.Sprintf("%s: %d admitted, %d rejected", when(i), admitted, b.Rejected)
		c.add(len(t.buckets), int64(admitted), int64(b.Requests), title)
	}
	return c
}

// Use charts the clients' peaks against the limit, from the quietest to the
// busiest. It cuts off at three times the limit, so that one flood does not
// flatten all the others.
func (p Policy) Use() Chart {
	c := Chart{Labels: []string{"quietest client", "busiest"}, Caption: "Peak units per " + p.Interval}
	aboveLimit := p.Limit + p.Limit/5 + 1
	c.Top = min(max(p.Peak.Max, aboveLimit), 3*p.Limit)
	c.Line = 100 * float64(p.Limit) / float64(c.Top)
	bars := min(len(p.peaks), 100)
	for i := range bars {
		rank := (i + 1) * len(p.peaks) / bars
		peak := p.peaks[rank-1]
		c.add(bars, min(peak, p.Limit), min(peak, c.Top), fmt.Sprintf("%d of %d clients stay within %d", rank, len(p.peaks), peak))
	}
	return c
}
