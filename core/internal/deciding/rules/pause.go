package rules

import (
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/store"
)

// PauseEntry stands for the pause among the arguments of Wait. No policy can have such a name.
const PauseEntry = "\x00pause"

// PausePolicy is the one that keeps outgoing calls waiting while their receiver has asked for that.
// It is the same under all rules.
var PausePolicy = newPause()

func newPause() *Policy {
	const name = "Retry-After"
	counter := key.Fingerprint("pause") // part of the stored format
	p := &Policy{
		Key:       []key.Part{{Kind: key.Identity}},
		Kind:      Pause,
		Spec:      api.Policy{Hidden: true},
		Name:      name,
		Label:     name,
		OnFailure: api.FailLocal,
		Algorithm: ban.Pause,
		Stored:    store.Policy{ID: counter, Name: name},
	}
	p.Base = &Tier{Policy: p, Counter: counter, Rule: algorithm.Rule{Algorithm: ban.Pause, Limit: 1, Capacity: 1, Interval: time.Hour.Microseconds()}}
	return p
}

// pauseList is empty where nothing is limited, or the store cannot keep a pause.
func (s *Set) pauseList() []Binding {
	if s.Unlimited || s.store.Check(ban.Pause) != nil {
		return nil
	}
	return []Binding{Bind(PausePolicy)}
}
