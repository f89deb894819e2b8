// Package rate reads rates such as "100/minute" and intervals such as "15m".
package rate

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The units above an hour, and the range of a rate.
const (
	Day         = 24 * time.Hour
	Month       = 30 * Day
	MaxInterval = 366 * Day
	MaxLimit    = 1_000_000_000_000
)

// Rate is a limit per interval.
type Rate struct {
	Limit    int64
	Interval time.Duration
	// Months is the interval if that was written in months or years, and not in days.
	Months int
}

var units = func() map[string]time.Duration {
	units := map[string]time.Duration{}
	for length, names := range map[time.Duration]string{
		time.Millisecond: "ms msec msecs millisecond milliseconds",
		time.Second:      "s sec secs second seconds",
		time.Minute:      "m min mins minute minutes",
		time.Hour:        "h hr hrs hour hours",
		Day:              "d day days",
		7 * Day:          "w wk week weeks",
		Month:            "mo month months",
		365 * Day:        "y yr year years",
	} {
		for name := range strings.FieldsSeq(names) {
			units[name] = length
		}
	}
	return units
}()

var monthsIn = map[time.Duration]int{Month: 1, 365 * Day: 12}

var (
	ratePattern     = regexp.MustCompile(`^(\d+) *(?:(?:/|per\b) *(.+)|-([smhd]))$`)
	intervalPattern = regexp.MustCompile(`^(\d*) *([a-z]+)$`)
	groupedDigits   = regexp.MustCompile(`(?:^|[\s/;,|])\d+,\d`)
)

// Split returns the items of a list joined by ";", "," or "|".
func Split(list string) ([]string, error) {
	if groupedDigits.MatchString(list) {
		return nil, fmt.Errorf("%.80q is ambiguous, as a comma separates rates; write numbers without one, as in 1000/day", list)
	}
	var items []string
	isSeparator := func(r rune) bool { return strings.ContainsRune(";,|", r) }
	for item := range strings.FieldsFuncSeq(list, isSeparator) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return nil, errors.New("the entry is empty; write a rate such as 100/minute, a policy's name, or off")
	}
	return items, nil
}

// Tidy returns text with each run of white space as one space.
func Tidy(text string) string { return strings.Join(strings.Fields(text), " ") }

// Parse reads one rate.
func Parse(text string) (Rate, error) {
	m := ratePattern.FindStringSubmatch(lowerASCII(Tidy(text)))
	if m == nil {
		return Rate{}, fmt.Errorf("%.80q is not a rate; write a whole number and an interval, as in 100/minute or 5/15m", text)
	}
	limit, err := strconv.ParseInt(m[1], 10, 64)
	if err != nil || limit < 1 || limit > MaxLimit {
		return Rate{}, fmt.Errorf("the limit in %.80q is out of range; use 1 to 10^12", text)
	}
	interval, months, err := parseInterval(m[2] + m[3])
	inRange := time.Millisecond <= interval && interval <= MaxInterval && interval%time.Microsecond == 0
	if err == nil && !inRange {
		err = fmt.Errorf("the interval in %.80q is out of range; use 1 ms to 366 days", text)
	}
	return Rate{Limit: limit, Interval: interval, Months: months}, err
}

// ParseInterval reads a length of time: "minute", "15 minutes", "250ms" or "1h30m".
func ParseInterval(text string) (time.Duration, error) {
	interval, _, err := parseInterval(lowerASCII(Tidy(text)))
	return interval, err
}

func parseInterval(text string) (interval time.Duration, months int, err error) {
	if m := intervalPattern.FindStringSubmatch(text); m != nil && units[m[2]] != 0 {
		unit := units[m[2]]
		count := int64(1)
		if m[1] != "" {
			count, err = strconv.ParseInt(m[1], 10, 64)
		}
		if err != nil || count > int64(100*MaxInterval/unit) {
			return 0, 0, fmt.Errorf("the interval %.80q is out of range; use at most 366 days", text)
		}
		return time.Duration(count) * unit, int(count) * monthsIn[unit], nil
	}
	if interval, err = time.ParseDuration(text); err != nil {
		return 0, 0, fmt.Errorf("%.80q is not an interval; use a number and one of ms, second, minute, hour, day, week, month, year", text)
	}
	return interval, 0, nil
}

// lowerASCII also blanks out other scripts, so that every rate can be a header's text.
func lowerASCII(text string) string {
	return strings.ToLower(strings.Map(func(r rune) rune {
		if r > '~' {
			return '?'
		}
		return r
	}, text))
}

// SpellInterval writes a length of time in its largest whole unit, as in "15m".
func SpellInterval(d time.Duration) string {
	const letters = "dhms"
	for i, length := range []time.Duration{Day, time.Hour, time.Minute, time.Second} {
		if d%length == 0 {
			return fmt.Sprintf("%d%c", d/length, letters[i])
		}
	}
	return d.String()
}
