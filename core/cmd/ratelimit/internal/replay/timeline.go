package replay

import (
	"slices"
	"time"
)

const maxBuckets = 180

// widths are in seconds, and each divides the next. After the last they double.
var widths = []int64{1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400}

// timeline counts requests in buckets of time, which it widens as the log goes on.
type timeline struct {
	start, width int64
	buckets      []Count
}

// add takes seconds that never decrease.
func (t *timeline) add(second int64, rejected bool) {
	if t.width == 0 {
		t.start = second
		t.width = widths[0]
	}
	for (second-t.start)/t.width >= maxBuckets {
		t.widen()
	}
	t.at(second).add(rejected)
}

func (t *timeline) at(second int64) *Count {
	i := int((second - t.start) / t.width)
	for len(t.buckets) <= i {
		t.buckets = append(t.buckets, Count{})
	}
	return &t.buckets[i]
}

func (t *timeline) widen() {
	wider := timeline{width: 2 * t.width}
	if next := slices.Index(widths, t.width) + 1; 0 < next && next < len(widths) {
		wider.width = widths[next]
	}
	wider.start = t.start - t.start%wider.width
	for i, old := range t.buckets {
		sum := wider.at(t.start + int64(i)*t.width)
		sum.Requests += old.Requests
		sum.Rejected += old.Rejected
	}
	*t = wider
}

// labels returns five times from the start to the end. Each has its date only if that is a new one.
func (t *timeline) labels() (labels []string) {
	const steps = 4
	length, date := time.Duration(int64(len(t.buckets))*t.width)*time.Second, ""
	layout := "15:04"
	if length < 20*time.Minute {
		layout = time.TimeOnly
	}
	for step := range steps + 1 {
		at := time.Unix(t.start, 0).Add(length / steps * time.Duration(step)).UTC()
		label := at.Format(layout)
		if day := at.Format(time.DateOnly); day != date {
			date = day
			label += " " + day
		}
		labels = append(labels, label)
	}
	return labels
}
