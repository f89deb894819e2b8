package journal

import (
	"maps"
	"slices"
	"time"
)

// Of maxBans, the half that ends first is forgotten.
const maxBans = 1000

func (j *Journal) keepBan(r *Rejection) {
	j.bans[r.hash] = r
	if len(j.bans) < maxBans {
		return
	}
	endsFirst := func(a, b *Rejection) int { return a.Until.Compare(b.Until) }
	for _, ban := range slices.SortedFunc(maps.Values(j.bans), endsFirst)[:maxBans/2] {
		delete(j.bans, ban.hash)
	}
}

// Bans returns all that may still stand, the latest first. Their Until may be that of a longer window.
func (j *Journal) Bans() []Rejection {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.standingBans(j.now())
}

func (j *Journal) standingBans(now int64) []Rejection {
	maps.DeleteFunc(j.bans, func(_ uint64, r *Rejection) bool { return !r.Stands(time.UnixMicro(now)) })
	return copiesOf(slices.SortedFunc(maps.Values(j.bans), latestFirst))
}

// BanEnded takes one of Bans off the list.
func (j *Journal) BanEnded(ban *Rejection) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.bans, ban.hash)
}
