package journal

import (
	"math/bits"
	"math/rand/v2"
	"net/netip"
)

// Noting each request's client would take longer than its decision. So beyond the first few in
// a minute only a sample is noted, each request with the weight of those that it stands for.

// exactUpTo is how many of a stripe's requests in a minute are all noted. Each time that their
// number doubles, half as many again are.
const exactUpTo = 256

// sample returns the weight of a stripe's nth request, which for most is zero.
func sample(n uint32) int64 {
	oneIn := uint32(1) << bits.Len32(n/exactUpTo)
	if oneIn > 1 && rand.Uint32()&(oneIn-1) != 0 {
		return 0
	}
	return int64(oneIn)
}

// Source is where an admitted request came from. Each part may be missing.
type Source struct {
	Address, Network netip.Prefix
	Identity         string
}

// Weigh adds a sample. A negative weight takes back one that a later middleware has rejected.
func (j *Journal) Weigh(s Source, weight int64) {
	now := j.now()
	j.mu.Lock()
	defer j.mu.Unlock()
	if s.Address.IsValid() {
		j.addresses.add(s.Address, weight, now)
		j.networks.add(s.Network, weight, now)
	}
	if s.Identity != "" {
		j.identities.add(clip(s.Identity), weight, now)
	}
}
