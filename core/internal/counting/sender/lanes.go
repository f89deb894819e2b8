package sender

import (
	"container/list"
	"maps"
	"time"
)

// Ticket is what the sender knows of a job. The sender's lock guards it.
type Ticket struct {
	// Urgent jobs go first. It must not change once the job has been queued.
	Urgent bool
	// sending says that a worker or a request has the job, and changed that it has been
	// queued again since.
	sending, changed bool

	// lane and place are nil unless the job is queued or parked.
	lane  *lane
	place *list.Element
	// turn is nil unless somebody waits for the sending to end.
	turn *turn
}

func (t *Ticket) ticket() *Ticket { return t } //nolint:unused // the jobs of other packages get it by embedding

func (t *Ticket) leaveLane() {
	if t.lane != nil {
		t.lane.jobs.Remove(t.place)
		t.lane = nil
		t.place = nil
	}
}

// These stand for the shard of a job that has not failed.
const (
	notParked     = -1
	untilNextLook = -2
)

// lanes has the jobs that wait to be sent. Each shard's parked jobs have a lane of their
// own, so that a million of them cost nothing while that shard is down.
type lanes map[laneID]*lane

type laneID struct {
	shard  int
	urgent bool
}

type lane struct {
	jobs list.List
	// closed is when a job was parked here. It is zero while the lane's jobs may go.
	closed time.Time
}

// push queues a job, or parks it with a shard.
func (all lanes) push(job Job, shard int) {
	t := job.ticket()
	id := laneID{shard: shard, urgent: t.Urgent}
	if all[id] == nil {
		all[id] = &lane{}
	}
	t.lane = all[id]
	t.place = t.lane.jobs.PushBack(job)
	if shard != notParked && t.lane.closed.IsZero() {
		t.lane.closed = time.Now()
	}
}

// take marks up to n jobs as sending. The urgent ones come first, but leave the others
// a quarter, so that nothing waits for good.
func (all lanes) take(n int) (jobs []Job) {
	jobs = all.appendTaken(jobs, n*3/4, true)
	jobs = all.appendTaken(jobs, n, false)
	return all.appendTaken(jobs, n, true)
}

func (all lanes) appendTaken(jobs []Job, most int, urgent bool) []Job {
	for id, l := range all {
		if id.urgent != urgent || !l.closed.IsZero() {
			continue
		}
		for len(jobs) < most && l.jobs.Len() > 0 {
			job, _ := l.jobs.Front().Value.(Job)
			job.ticket().leaveLane()
			job.ticket().sending = true
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// reopen lets parked jobs go, and reports whether there are any such.
func (all lanes) reopen(mayRetry func(shard int, parkedFor time.Duration) bool) (reopened bool) {
	maps.DeleteFunc(all, func(_ laneID, l *lane) bool { return l.jobs.Len() == 0 })
	for id, l := range all {
		if !l.closed.IsZero() && mayRetry(id.shard, time.Since(l.closed)) {
			l.closed = time.Time{}
			reopened = true
		}
	}
	return reopened
}

func (all lanes) anyParked() bool {
	for _, l := range all {
		if !l.closed.IsZero() && l.jobs.Len() > 0 {
			return true
		}
	}
	return false
}
