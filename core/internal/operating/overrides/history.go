package overrides

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
)

// A store can lose the end of its log, or all of it. The servers then write back what
// they know. Some may have missed the latest changes, so a line that is written back has
// no right to the last word: of two versions of an override, the one with the later Since
// stands. For that, each server also remembers which versions have ended before their time.

// line is one of the log. Its JSON is the stored format.
type line struct {
	api.Override
	// Restored says that a server has written it back.
	Restored bool `json:"restored,omitempty"`
	// EndedUntil makes it a tombstone: all versions up to Since have been lifted or
	// replaced, and would otherwise last until this time.
	EndedUntil time.Time `json:"endedUntil,omitzero"`
}

// severalAttrs is the attr of a stored line that has attrs. A release from before those would
// otherwise take the line for everyone's. With this it is for an attribute that nobody has.
const severalAttrs = "several"

func (l *line) text() string {
	stored := *l
	if len(l.Attrs) > 0 {
		stored.Attr = severalAttrs
	}
	text, _ := json.Marshal(&stored) // none of its fields can fail
	return string(text)
}

func parseLine(text string) (l line, err error) {
	err = json.Unmarshal([]byte(text), &l)
	if len(l.Attrs) > 0 {
		l.Attr = ""
	}
	return l, err
}

func (l *line) isTombstone() bool { return !l.EndedUntil.IsZero() }

// endsCompaction reports whether it is the empty line after which a log has all that is in force.
func (l *line) endsCompaction() bool { return l.Kind == "" }

// history is what some lines of a log add up to. It has one user at a time, apart from
// the readers of its index.
type history struct {
	index
	tombstones map[name]line
	// unsaved has the names of which the store's log has less, or something older.
	unsaved map[name]bool
}

func (h *history) init() {
	h.byTarget = map[Target][]*api.Override{}
	h.tombstones = map[name]line{}
	h.unsaved = map[name]bool{}
}

// apply takes in the log's next line.
func (h *history) apply(l line, now int64) {
	id := nameOf(&l.Override)
	switch {
	case !l.Restored:
		h.change(l.Override, now)
		delete(h.unsaved, id)
	case h.outdates(&l):
		h.bury(l, now)
		h.unsaved[id] = true // for the servers that do not know better
	default:
		h.restore(l, now)
		delete(h.unsaved, id)
	}
}

// change takes in an operator's, which always stands.
func (h *history) change(o api.Override, now int64) {
	if old := h.like(&o); old != nil && old.Until.After(o.Until) {
		h.bury(tombstoneOf(old), now)
	}
	id := nameOf(&o)
	if !expired(&o, now) && !o.Since.After(h.tombstones[id].Since) { // its writer's clock is behind
		delete(h.tombstones, id)
	}
	h.put(&o, now)
}

// outdates reports whether a later version than a line's is known, or that the line's has ended.
func (h *history) outdates(l *line) bool {
	if live := h.like(&l.Override); live != nil && live.Since.After(l.Since) {
		return true
	}
	tombstone, buried := h.tombstones[nameOf(&l.Override)]
	return buried && !l.isTombstone() && !l.Since.After(tombstone.Since)
}

// restore takes in a line that nothing outdates, and reports whether that changes what is in force.
func (h *history) restore(l line, now int64) (changed bool) {
	old := h.like(&l.Override)
	wasInForce := old != nil && !expired(old, now)
	if l.isTombstone() {
		h.bury(l, now)
		h.put(&l.Override, now)
		return wasInForce
	}
	h.change(l.Override, now)
	return !wasInForce || !old.Since.Equal(l.Since)
}

func tombstoneOf(o *api.Override) line {
	tombstone := line{Override: Lifted(o), Restored: true, EndedUntil: o.Until}
	tombstone.Since = o.Since
	return tombstone
}

// bury keeps a tombstone until its time is over. It ignores any other line.
func (h *history) bury(tombstone line, now int64) {
	id := nameOf(&tombstone.Override)
	old, replaces := h.tombstones[id]
	if tombstone.EndedUntil.UnixMicro() <= now || !replaces && len(h.tombstones) >= Max {
		return
	}
	if old.Since.After(tombstone.Since) {
		tombstone.Since = old.Since
	}
	if old.EndedUntil.After(tombstone.EndedUntil) {
		tombstone.EndedUntil = old.EndedUntil
	}
	h.tombstones[id] = tombstone
}

// linesOf returns what has to be written back for a name, in order.
func (h *history) linesOf(id name, now int64) (lines []line) {
	if tombstone, ok := h.tombstones[id]; ok && tombstone.EndedUntil.UnixMicro() > now {
		lines = append(lines, tombstone)
	}
	if live := h.named(id); live != nil && !expired(live, now) {
		lines = append(lines, line{Override: *live, Restored: true})
	}
	return lines
}

// names returns those of all overrides and tombstones.
func (h *history) names() map[name]bool {
	names := map[name]bool{}
	for id := range h.tombstones {
		names[id] = true
	}
	for _, o := range h.all() {
		names[nameOf(o)] = true
	}
	return names
}

// addLost adds what an earlier reading had and this one lacks. It returns the number of
// overrides that the store had lost, or had in force again after they were lifted.
func (h *history) addLost(earlier *history, now int64) (lost int) {
	for id := range earlier.names() {
		changed := false
		for _, l := range earlier.linesOf(id, now) {
			if h.outdates(&l) {
				h.bury(l, now)
				continue
			}
			isNewTombstone := l.isTombstone() && h.tombstones[id].Since.Before(l.Since)
			changed = h.restore(l, now) || changed
			if changed || isNewTombstone {
				h.unsaved[id] = true
			}
		}
		if changed {
			lost++
		}
	}
	return lost
}

// addLifted is for a reading of a compacted log. What that lacks has been lifted.
func (h *history) addLifted(earlier *history, now int64) {
	for id := range earlier.names() {
		if h.named(id) != nil {
			continue
		}
		h.bury(earlier.tombstones[id], now)
		if old := earlier.named(id); old != nil {
			h.bury(tombstoneOf(old), now)
		}
	}
}

// takeOver replaces all that is known by another history.
func (h *history) takeOver(other *history) {
	h.replace(&other.index)
	h.tombstones = other.tombstones
	h.unsaved = other.unsaved
}

// dropExpired forgets the overrides and tombstones whose time is over.
func (h *history) dropExpired(now int64) {
	h.sweep(now)
	maps.DeleteFunc(h.tombstones, func(_ name, l line) bool { return l.EndedUntil.UnixMicro() <= now })
}
