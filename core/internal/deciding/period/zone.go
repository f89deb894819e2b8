package period

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// zones has the IANA names, for suggestions only: package time cannot list them.
//
//go:embed zones.txt
var zones string

// LoadZone returns the zone with an IANA name, in any letter case.
func LoadZone(name string) (*time.Location, error) { return loadZone(name, time.LoadLocation) }

func loadZone(name string, load func(string) (*time.Location, error)) (*time.Location, error) {
	if strings.EqualFold(name, "Local") {
		return nil, fmt.Errorf("%q differs from server to server; use an IANA name such as Europe/Bratislava", name)
	}
	known := strings.Fields(zones)
	i := slices.IndexFunc(known, func(zone string) bool { return strings.EqualFold(zone, name) })
	if i >= 0 {
		name = known[i]
	}
	zone, err := load(name)
	if err == nil {
		return zone, nil
	}
	_, errOfAnyZone := load("Europe/London")
	if i >= 0 || errOfAnyZone != nil {
		return nil, fmt.Errorf(`this system has no file for the time zone %.80q; add import _ "time/tzdata" to your program, or install the tzdata package`, name)
	}
	if meant := suggestZone(name, known); meant != "" {
		return nil, fmt.Errorf("unknown time zone %.80q; did you mean %q?", name, meant)
	}
	return nil, fmt.Errorf("unknown time zone %.80q; use an IANA name such as Europe/Bratislava", name)
}

// suggestZone returns the zone of a city that is named alone, or the nearest spelling, or "".
func suggestZone(name string, known []string) string {
	city := "/" + strings.ToLower(strings.ReplaceAll(name, " ", "_"))
	for _, zone := range known {
		if strings.HasSuffix(strings.ToLower(zone), city) {
			return zone
		}
	}
	return spell.Nearest(name, known)
}

var anchorLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// FormatAnchor is the reverse of ParseAnchor. The zero time gives "".
func FormatAnchor(anchor time.Time) string {
	if anchor.IsZero() {
		return ""
	}
	zone := ZoneOf(anchor)
	text := anchor.In(zone).Format(time.RFC3339)
	if strings.Contains(zone.String(), "/") { // any other name is of a fixed offset
		text += " " + zone.String()
	}
	return text
}

// ParseAnchor reads a date or a time as in RFC 3339, and after a space its zone.
// Without a zone or an offset it is in UTC.
func ParseAnchor(text string) (anchor time.Time, err error) {
	zone := time.UTC
	stamp, name, named := strings.Cut(strings.TrimSpace(text), " ")
	if named {
		if zone, err = LoadZone(strings.TrimSpace(name)); err != nil {
			return anchor, err
		}
	}
	for _, layout := range anchorLayouts {
		anchor, err = time.ParseInLocation(layout, stamp, zone)
		if err != nil {
			continue
		}
		if named {
			anchor = anchor.In(zone) // the stamp may have had an offset of its own
		}
		return anchor, nil
	}
	return anchor, fmt.Errorf("%.80q is not an anchor; write it as in 2027-01-31T09:00 Europe/Bratislava", text)
}
