package rate

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var good = map[string]Rate{
	"100/minute":          {Limit: 100, Interval: time.Minute},
	"10 per 5 seconds":    {Limit: 10, Interval: 5 * time.Second},
	"5/15m":               {Limit: 5, Interval: 15 * time.Minute},
	"1/250ms":             {Limit: 1, Interval: 250 * time.Millisecond},
	" 1 /\u00a0Second ":   {Limit: 1, Interval: time.Second},
	"100-M":               {Limit: 100, Interval: time.Minute},
	"7-d":                 {Limit: 7, Interval: Day},
	"2 PER WEEK":          {Limit: 2, Interval: 7 * Day},
	"3/1h30m":             {Limit: 3, Interval: 90 * time.Minute},
	"1/month":             {Limit: 1, Interval: Month, Months: 1},
	"1/30 days":           {Limit: 1, Interval: Month},
	"1/2 months":          {Limit: 1, Interval: 2 * Month, Months: 2},
	"1000000000000/year":  {Limit: MaxLimit, Interval: 365 * Day, Months: 12},
	"1/366 days":          {Limit: 1, Interval: MaxInterval},
	"010/1 millisecond  ": {Limit: 10, Interval: time.Millisecond},
}

func TestParse(t *testing.T) {
	for text, want := range good {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"":                          "not a rate",
		"100":                       "not a rate",
		"-1/s":                      "not a rate",
		"1.5/s":                     "not a rate",
		"0/s":                       "use 1 to 10^12",
		"1000000000001/s":           "use 1 to 10^12",
		"99999999999999999999/s":    "use 1 to 10^12",
		"1/0s":                      "use 1 ms to 366 days",
		"1/999us":                   "use 1 ms to 366 days",
		"1/-5s":                     "use 1 ms to 366 days",
		"1/367d":                    "use 1 ms to 366 days",
		"1/9999999999999999999999y": "out of range",
		"1/fortnight":               "not an interval",
		"1/5000µs":                  "not an interval",
		"1/5":                       "not an interval",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestSplit(t *testing.T) {
	items, err := Split("1/s; 2/m,3/h | p1,4/d;")
	require.NoError(t, err)
	assert.Equal(t, []string{"1/s", "2/m", "3/h", "p1", "4/d"}, items)
	for _, text := range []string{"1,000/day", "5/s,1,000/day", "5/1,000ms"} {
		_, err = Split(text)
		assert.ErrorContains(t, err, "ambiguous", text)
	}
}

func FuzzParse(f *testing.F) {
	for text := range good {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		items, _ := Split(text)
		for _, item := range items {
			r, err := Parse(item)
			if err != nil {
				continue
			}
			require.Regexp(t, `^[ -~]+$`, Tidy(item), "a rate is a header's text")
			again, err := Parse(fmt.Sprintf("%d/%dus", r.Limit, r.Interval.Microseconds()))
			require.NoError(t, err)
			require.Equal(t, Rate{Limit: r.Limit, Interval: r.Interval}, again)
		}
	})
}
