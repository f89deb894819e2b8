package redisstore_test

import (
	"slices"
	"testing"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
)

// shuffling drops and cuts off records that it has only just added, as no
// built-in algorithm does, and reports a digest of its log.
var shuffling = &algorithm.Algorithm{
	Name: "shuffling", KeepsLog: true,
	Step: func(_ *algorithm.Rule, s algorithm.State, now, cost int64) (out algorithm.Outcome) {
		log := append(slices.Clip(s.Log), algorithm.Record{Count: now % 97}, algorithm.Record{Count: now % 89}, algorithm.Record{Count: cost % 83})
		log = log[(now+cost)%int64(len(log)):]
		log = append(log[:1+now/7%int64(len(log))], algorithm.Record{Count: 1}, algorithm.Record{Count: 2})
		for _, r := range log {
			out.Remaining = (out.Remaining*31 + r.Count) % 1e9
		}
		out.Allowed, out.Write, out.State.Log, out.Expires = true, cost > 0, log, now+1e14
		return out
	},
	Lua: `return function(_, log, now, cost)
  local function add(count) log.append({time = 0, count = count, extra = 0}) end
  add(now % 97); add(now % 89); add(cost % 83)
  log.drop((now + cost) % log.length)
  log.keep(1 + math.floor(now / 7) % log.length)
  add(1); add(2)
  local digest = 0
  for i = 1, log.length do digest = (digest * 31 + log.get(i).count) % 1e9 end
  return {allowed = true, remaining = digest, write = cost > 0, expires = now + 1e14}
end`,
}

func TestLuaEdgesOfALog(t *testing.T) {
	limittest.TestAgreement(t, shuffling, on(redistest.Start(t)), 2000)
}
