package sender

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/core/store"
)

// errNotTried fails an op that a worker has not sent, as its shard is down.
var errNotTried = fmt.Errorf("%w: the store is down", store.ErrNotRun)

// step is one job's op on its way to the store.
type step struct {
	job  Job
	verb store.Verb
	op   store.Op
}

// failIfDown is the workers' check. They leave it to the probes to try a shard that is
// down, as an op that is cut off leaves its counter in doubt.
func (s *Sender) failIfDown(op *store.Op) error {
	if s.store.Down(op) {
		return errNotTried
	}
	return nil
}

// send sends the next op of each job, in one call for each verb, unless check fails it.
// The jobs are marked as sending, and are not any more when it returns.
func (s *Sender) send(jobs []Job, check func(*store.Op) error) {
	byVerb := map[store.Verb][]*step{}
	for _, job := range jobs {
		verb, op, state := job.Next()
		if state != Ready {
			s.skip(job, state)
			continue
		}
		st := &step{job: job, verb: verb, op: op}
		st.op.Err = check(&st.op)
		if st.op.Err != nil {
			s.note(st)
			continue
		}
		byVerb[verb] = append(byVerb[verb], st)
	}
	for _, steps := range byVerb {
		s.callAndRetry(steps)
		for _, st := range steps {
			s.note(st)
		}
	}
}

// callAndRetry keeps one op from failing the others of its call.
func (s *Sender) callAndRetry(steps []*step) {
	s.call(steps)
	if len(steps) == 1 {
		return
	}
	var addNothing []*step
	for _, st := range steps {
		switch {
		case errors.Is(st.op.Err, store.ErrBug):
			s.call([]*step{st})
		case errors.Is(st.op.Err, store.ErrFull) && st.op.Cost <= 0:
			addNothing = append(addNothing, st)
		}
	}
	if len(addNothing) > 0 && len(addNothing) < len(steps) {
		s.call(addNothing)
	}
}

// call gives each step its answer or its Err.
func (s *Sender) call(steps []*step) {
	verb := steps[0].verb
	ops := make([]store.Op, len(steps))
	for i, st := range steps {
		ops[i] = st.op
	}
	answered := s.store.Apply(context.Background(), verb, ops)
	for i, st := range steps {
		st.op = ops[i]
		if !answered && verb != store.Adjust && st.op.Err == nil {
			st.op.Err = store.ErrNotRun // the ops of a Take or a Peek fail together
		}
	}
}

// outcome is how one step of a job has ended.
type outcome struct {
	err error
	// more says that the job has more to send, and later that it cannot yet.
	more, later bool
}

func (s *Sender) skip(job Job, state State) {
	if state == Later {
		s.finish(job, outcome{later: true}, untilNextLook)
	} else {
		s.finish(job, outcome{}, notParked)
	}
}

func (s *Sender) note(st *step) {
	shard := notParked
	if st.op.Err != nil {
		shard = s.store.ShardOf(&st.op)
	}
	more := st.job.Note(&st.op)
	s.finish(st.job, outcome{err: st.op.Err, more: more}, shard)
}

// finish ends a job's sending. If it has more, it is queued again, or parked with a shard.
func (s *Sender) finish(job Job, out outcome, shard int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := job.ticket()
	out.more = out.more || t.changed
	t.sending = false
	t.changed = false
	if t.turn != nil {
		t.turn.outcome = out
		close(t.turn.done)
		t.turn = nil
	}
	if out.more || out.later {
		s.lanes.push(job, shard)
	}
	switch {
	case shard != notParked:
		s.startWatching()
	case out.more:
		s.startWorker()
	}
}
