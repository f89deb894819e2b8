package decide

import (
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// stage is the limits of one call of Decide, from their terms to the result.
type stage struct {
	counters *counting.Counters
	req      Request
	bindings []rules.Binding
	limits   []Limit
	// refusals reject the request whatever the counters say.
	refusals []Check
	// opens has room for the op of each limit's open charges.
	opens []counting.Op

	// firstAt and firstSource are those of the request's first check, if an earlier stage has made one.
	firstAt     int64
	firstSource Source

	// keys has the bytes of the limits' keys, and ops those of the latest call to the counters.
	keys []byte
	ops  []*counting.Op
}

// stages are scratch space. What outlasts a call of Decide is copied out of them.
var stages = sync.Pool{New: func() any { return new(stage) }}

func newStage(counters *counting.Counters, req *Request, bindings []rules.Binding) *stage {
	s, _ := stages.Get().(*stage)
	s.begin(counters, req, bindings)
	return s
}

// begin leaves the stage without limits.
func (s *stage) begin(counters *counting.Counters, req *Request, bindings []rules.Binding) {
	s.counters = counters
	s.req = *req
	s.bindings = bindings
	s.limits = s.limits[:0]
	s.refusals = s.refusals[:0]
	s.keys = s.keys[:0]
}

func (s *stage) recycle() {
	*s = stage{limits: s.limits, refusals: s.refusals, opens: s.opens, keys: s.keys, ops: s.ops}
	stages.Put(s)
}

// count charges all the limits or none, and gives each its answer. With peek, or if
// the stage cannot pass whatever the counters say, it only reads them.
func (s *stage) count(peek bool) (err error) {
	s.ops = s.ops[:0]
	for i := range s.limits {
		s.ops = s.limits[i].AppendOps(s.ops)
	}
	if peek || s.cannotPass() {
		err = s.counters.Peek(s.req.Context, s.ops)
	} else {
		err = s.counters.Take(s.req.Context, s.ops)
	}
	if err != nil {
		return err
	}
	for i := range s.limits {
		s.limits[i].ReadAnswers()
	}
	return nil
}

// cannotPass reports whether the request is refused, or a cost is above its whole quota.
func (s *stage) cannotPass() bool {
	for i := range s.limits {
		if l := &s.limits[i]; l.NeverFits() && l.Violated() {
			return true
		}
	}
	return len(s.refusals) > 0
}

// passed reports whether nothing stands in the request's way.
func (s *stage) passed() bool {
	for i := range s.limits {
		if l := &s.limits[i]; l.Violated() || l.verdict == unavailable {
			return false
		}
	}
	return len(s.refusals) == 0
}

func (s *stage) addChecksTo(result *Result) {
	for i := range s.limits {
		result.add(&s.limits[i].Check)
	}
	for i := range s.refusals {
		result.add(&s.refusals[i])
	}
}
