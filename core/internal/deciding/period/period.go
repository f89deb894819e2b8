// Package period computes where billing periods end: on a zone's calendar, or
// counted from a customer's anchor.
package period

import "time"

const day = 24 * time.Hour

// Period is a length on the calendar.
type Period struct {
	// Months, if not zero, is the length. Otherwise Interval is, with whole days as the calendar has them.
	Months   int
	Interval time.Duration
	// Zone has the calendar that serves where there is no anchor.
	Zone *time.Location
}

// Ends returns the latest end at or before now, and the next two, in microseconds.
func (p Period) Ends(now int64, anchor time.Time) [3]int64 {
	start, end := p.around(now, anchor)
	_, next := p.around(end, anchor)
	return [3]int64{start, end, next}
}

// ZoneOf returns the zone whose calendar an anchor follows. time.Unix and many database drivers
// give time.Local, which is nobody's choice and differs between servers, so that counts as UTC.
func ZoneOf(anchor time.Time) *time.Location {
	if anchor.Location() == time.Local {
		return time.UTC
	}
	return anchor.Location()
}

// around returns the ends before and after now.
//
// The ends are numbered from a first one, and each is worked out from that alone, so
// that a short month or a change of the clocks shifts no later end.
func (p Period) around(now int64, anchor time.Time) (start, end int64) {
	zone := p.Zone
	// first is the wall clock's reading at end number zero. Weeks start on a Monday.
	first := time.Date(2001, time.January, 1, 0, 0, 0, 0, time.UTC)
	if !anchor.IsZero() {
		zone = ZoneOf(anchor)
		first = wallClock(anchor.In(zone)).Truncate(time.Microsecond)
	}
	wall := wallClock(time.UnixMicro(now).In(zone))
	interval := p.Interval.Microseconds()
	followsWallClock := p.Interval%day == 0 || anchor.IsZero() && p.Interval > time.Hour

	switch {
	case p.Months > 0:
		months := (wall.Year()-first.Year())*12 + int(wall.Month()-first.Month())
		return search(now, int64(months/p.Months), func(n int64) int64 {
			return instant(addMonths(first, int(n)*p.Months), zone)
		})
	case followsWallClock:
		return search(now, (wall.UnixMicro()-first.UnixMicro())/interval, func(n int64) int64 {
			return instant(time.UnixMicro(first.UnixMicro()+n*interval).UTC(), zone)
		})
	case anchor.IsZero() && day%p.Interval == 0:
		// Time that has elapsed since midnight, so that a repeated hour has its own windows.
		midnight, tomorrow := Period{Interval: day, Zone: zone}.around(now, anchor)
		start = now - (now-midnight)%interval
		return start, min(start+interval, tomorrow)
	case anchor.IsZero():
		return everyInterval(now, first.UnixMicro(), interval)
	default:
		return everyInterval(now, anchor.UnixMicro(), interval)
	}
}

// everyInterval returns the two ends around now, by elapsed time alone.
func everyInterval(now, first, interval int64) (start, end int64) {
	return search(now, (now-first)/interval, func(n int64) int64 { return first + n*interval })
}

// search returns the two ends around now, starting from a guess at the first one's number.
func search(now, n int64, endNumber func(int64) int64) (start, end int64) {
	start = endNumber(n)
	for start > now {
		n--
		start = endNumber(n)
	}
	end = endNumber(n + 1)
	for end <= now {
		n++
		start = end
		end = endNumber(n + 1)
	}
	return start, end
}

// addMonths keeps to the last day of a month that is too short.
func addMonths(wall time.Time, n int) time.Time {
	sum := wall.AddDate(0, n, 0)
	if sum.Day() != wall.Day() {
		return sum.AddDate(0, 0, -sum.Day())
	}
	return sum
}

// wallClock returns the time in UTC that reads as t does in its zone.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// instant returns when a zone's clocks show a reading: the first time if they show
// it twice, and later by the length of the gap if they skip it. time.Date promises neither.
func instant(wall time.Time, zone *time.Location) int64 {
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before := offsetAt(wall.Add(-day))
	t := wall.Add(-before)
	if after := offsetAt(t); after != before && offsetAt(wall.Add(-after)) == after {
		t = wall.Add(-after)
	}
	return t.UnixMicro()
}
