package admin

import "github.com/ratelimit/ratelimit/core/internal/operating/journal"

// The chart's box is 600 by 100, with y growing downwards.
const (
	chartHeight = 100
	barSpacing  = 10
	tallestBar  = 97
	// shortestBar lets a few requests show beside a flood.
	shortestBar = 1.5
)

// chart is the last hour, with a bar for each minute.
type chart struct {
	Peak int64
	Bars []bar
}

// bar has the rejected requests on top of the admitted ones.
type bar struct {
	journal.Counts
	X, Ago int
	// Top and Middle are where the two parts begin, and Upper and Lower their heights.
	Top, Middle, Lower, Upper float64
}

func barsOf(minutes [journal.Minutes]journal.Counts) (c chart) {
	for _, m := range minutes {
		c.Peak = max(c.Peak, m.Admitted+m.Rejected)
	}
	for i, m := range minutes {
		b := bar{Counts: m, X: barSpacing*i + 1, Ago: len(minutes) - 1 - i}
		b.Lower = c.heightOf(m.Admitted)
		b.Upper = c.heightOf(m.Rejected)
		b.Middle = chartHeight - b.Lower
		b.Top = b.Middle - b.Upper
		c.Bars = append(c.Bars, b)
	}
	return c
}

func (c *chart) heightOf(requests int64) float64 {
	if requests == 0 {
		return 0
	}
	return max(float64(requests)*tallestBar/float64(c.Peak), shortestBar)
}
