package period

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func zone(t *testing.T, name string) *time.Location {
	z, err := LoadZone(name)
	require.NoError(t, err)
	return z
}

func parse(t *testing.T, text string) time.Time {
	at, err := time.Parse("2006-01-02 15:04Z07:00", text)
	require.NoError(t, err)
	return at
}

func TestEnds(t *testing.T) {
	month, daily := Period{Months: 1}, Period{Interval: day}
	for _, c := range []struct {
		period                       Period
		zone, anchor, now, end, next string
	}{
		{month, "UTC", "2027-01-31 09:00Z", "2027-02-01 00:00Z", "2027-02-28 09:00Z", "2027-03-31 09:00Z"},
		{month, "UTC", "2027-01-31 09:00Z", "2028-02-01 00:00Z", "2028-02-29 09:00Z", "2028-03-31 09:00Z"},
		{month, "UTC", "2040-05-15 09:00Z", "2027-02-01 00:00Z", "2027-02-15 09:00Z", "2027-03-15 09:00Z"},
		{Period{Months: 12}, "UTC", "2024-02-29 00:00Z", "2026-03-01 00:00Z", "2027-02-28 00:00Z", "2028-02-29 00:00Z"},
		{Period{Months: 12}, "Asia/Kolkata", "", "2027-06-01 00:00Z", "2028-01-01 00:00+05:30", "2029-01-01 00:00+05:30"},
		{Period{Interval: 7 * day}, "UTC", "", "2027-01-01 00:00Z", "2027-01-04 00:00Z", "2027-01-11 00:00Z"},
		{daily, "Europe/Bratislava", "", "2027-03-27 12:00Z", "2027-03-28 00:00+01:00", "2027-03-29 00:00+02:00"},
		{daily, "Europe/Bratislava", "", "2027-10-30 12:00Z", "2027-10-31 00:00+02:00", "2027-11-01 00:00+01:00"},
		{daily, "America/Havana", "", "2027-03-13 12:00Z", "2027-03-14 01:00-04:00", "2027-03-15 00:00-04:00"},
		{daily, "America/New_York", "2027-01-01 02:30-05:00", "2027-03-13 12:00Z", "2027-03-14 03:30-04:00", "2027-03-15 02:30-04:00"},
		{daily, "Europe/Bratislava", "2027-01-01 02:30+01:00", "2027-10-30 12:00Z", "2027-10-31 02:30+02:00", "2027-11-01 02:30+01:00"},
		{Period{Interval: time.Hour}, "Europe/Bratislava", "", "2027-10-31 02:30+02:00", "2027-10-31 02:00+01:00", "2027-10-31 03:00+01:00"},
		{Period{Interval: time.Hour}, "Asia/Kolkata", "", "2027-01-01 00:00Z", "2027-01-01 00:30Z", "2027-01-01 01:30Z"},
		{Period{Interval: 6 * time.Hour}, "Europe/Bratislava", "", "2027-03-28 01:00+01:00", "2027-03-28 06:00+02:00", "2027-03-28 12:00+02:00"},
		{Period{Interval: 5 * time.Hour}, "UTC", "2027-01-01 00:10Z", "2027-01-02 00:00Z", "2027-01-02 01:10Z", "2027-01-02 06:10Z"},
	} {
		var anchor time.Time
		if c.period.Zone = zone(t, c.zone); c.anchor != "" {
			anchor, c.period.Zone = parse(t, c.anchor).In(c.period.Zone), time.UTC
		}
		ends := c.period.Ends(parse(t, c.now).UnixMicro(), anchor)
		assert.Equal(t, []int64{parse(t, c.end).UnixMicro(), parse(t, c.next).UnixMicro()}, ends[1:], "%+v", c)
	}
}

// endOn is the model: it walks a day's quarters of an hour until the clock shows the anchor's time.
func endOn(year int, month time.Month, date int, anchor time.Time) time.Time {
	want := time.Date(year, month, date, anchor.Hour(), anchor.Minute(), 0, 0, time.UTC)
	for at := want.Add(-day); ; at = at.Add(15 * time.Minute) {
		if shown := wallClock(at.In(anchor.Location())); shown.Equal(want) {
			return at
		} else if shown.After(want) { // it was skipped, so count on from the last reading before
			last := at.Add(-15 * time.Minute)
			return last.Add(want.Sub(wallClock(last.In(anchor.Location()))))
		}
	}
}

func TestEndsAgainstAModel(t *testing.T) {
	random, names := rand.New(rand.NewPCG(1, 2)), strings.Fields(zones)
	for range 60 {
		z := zone(t, names[random.IntN(len(names))])
		anchor := time.Date(2020+random.IntN(15), time.Month(1+random.IntN(12)), 25+random.IntN(7), random.IntN(4), 15*random.IntN(4), 0, 0, z)
		var months, days []time.Time
		for n := range 26 {
			last := time.Date(2027, time.Month(n+2), 0, 0, 0, 0, 0, time.UTC)
			months = append(months, endOn(last.Year(), last.Month(), min(anchor.Day(), last.Day()), anchor))
		}
		for n := range 366 {
			days = append(days, endOn(2027, time.January, n+1, anchor))
		}
		for p, ends := range map[Period][]time.Time{{Months: 1}: months, {Interval: day}: days} {
			for n := range len(ends) - 2 {
				want := [3]int64{ends[n].UnixMicro(), ends[n+1].UnixMicro(), ends[n+2].UnixMicro()}
				if p.Ends(want[0], anchor) != want || p.Ends(want[1]-1, anchor) != want {
					require.Fail(t, "wrong ends", "%+v from %v in %v, at %v", p, anchor, z, ends[n])
				}
			}
		}
	}
}

func TestLoadZone(t *testing.T) {
	assert.Equal(t, "Europe/Bratislava", zone(t, "europe/bratislava").String())
	for name, want := range map[string]string{
		"Europe/Bratislva": `did you mean "Europe/Bratislava"?`, "New York": `did you mean "America/New_York"?`,
		"Local": "differs from server to server", "+01:00": "use an IANA name",
	} {
		_, err := LoadZone(name)
		assert.ErrorContains(t, err, want)
	}
	_, err := loadZone("US/Eastern", func(string) (*time.Location, error) { return nil, errors.New("no files") })
	assert.ErrorContains(t, err, "time/tzdata")
}

func TestAnAnchorInTheServersZoneIsInUTC(t *testing.T) {
	defer func(local *time.Location) { time.Local = local }(time.Local)
	time.Local = zone(t, "America/New_York")
	anchor := time.Unix(parse(t, "2027-03-01 02:00Z").Unix(), 0)
	ends := Period{Months: 1, Zone: time.UTC}.Ends(parse(t, "2027-03-10 00:00Z").UnixMicro(), anchor)
	assert.Equal(t, parse(t, "2027-04-01 02:00Z").UnixMicro(), ends[1])
}
