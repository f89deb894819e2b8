package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
)

const (
	// orderLasts is short, as a reset that came much later would surprise its operator.
	orderLasts = 5 * time.Second
	checkEvery = 200 * time.Millisecond
)

// order asks the servers to reset counters, by their public IDs. Its JSON is the stored format.
type order struct {
	ID string `json:"id"`
	// Reset are for those servers that have them. Cleared have been reset in the store already,
	// so that only a server's own count of an outage may be left.
	Reset   []string `json:"reset"`
	Cleared []string `json:"cleared"`
}

// Reset clears the counters of this server's own rejections. If the store is down it returns
// an error, and has cleared the server's own counts.
func Reset(ctx context.Context, e *engine.Engine, rejections []journal.Rejection) error {
	var counters []*counter.Counter
	var ids []string
	for _, r := range rejections {
		if kept, ok := r.Counter.(*counter.Kept); ok {
			counters = append(counters, &kept.Counter)
			ids = append(ids, r.CounterID)
		}
	}
	err := e.Access().Reset(ctx, counters)
	if err == nil {
		e.Journal.Load().Cleared(ids)
	}
	return err
}

// Order has the other servers reset counters, and waits a little until they have.
func Order(ctx context.Context, e *engine.Engine, reset, cleared []string) error {
	board, err := boardOf(e)
	if err != nil {
		return err
	}
	o := order{ID: rand.Text(), Reset: reset, Cleared: cleared}
	text, _ := json.Marshal(&o) // none of its fields can fail
	ordered := e.Time()
	if err := board.Post(ctx, ordersBoard, o.ID, string(text), orderLasts); err != nil {
		return err
	}
	for deadline := time.Now().Add(orderLasts); time.Now().Before(deadline); time.Sleep(checkEvery) {
		servers, err := Read(ctx, e)
		waitsForOne := slices.ContainsFunc(servers, func(s Server) bool { return s.ID != e.Journal.Load().ID && o.isOpenAt(&s, ordered) })
		if !waitsForOne {
			return err
		}
	}
	return nil // what still stands is shown as that
}

func (o *order) names(r *journal.Rejection) bool {
	return slices.Contains(o.Reset, r.CounterID) || slices.Contains(o.Cleared, r.CounterID)
}

// isOpenAt reports whether a server has yet to post that it has carried the order out. One that
// rejects the client again has, if it posts at all after it must have looked.
func (o *order) isOpenAt(s *Server, ordered time.Time) bool {
	stands := slices.ContainsFunc(s.Rejections(), func(r *journal.Rejection) bool { return o.names(r) && r.Stands(s.Now) })
	return stands && s.Now.Before(ordered.Add(2*lookEvery))
}

// carryOutOrders reports whether there was a new one for a counter of this server's.
func (m *member) carryOutOrders() (obeyed bool) {
	ctx, j := context.Background(), m.engine.Journal.Load()
	orders, err := readBoard[order](ctx, m.board, ordersBoard)
	if err != nil {
		return false // post says why
	}
	onTheBoard := map[string]bool{}
	for _, o := range orders {
		onTheBoard[o.ID] = true
		if m.carriedOut[o.ID] {
			continue
		}
		named := j.Kept(func(r *journal.Rejection) bool { return o.names(r) && !r.Cleared })
		obeyed = obeyed || len(named) > 0
		j.Cleared(o.Cleared)
		isDone := func(r journal.Rejection) bool { return !r.Local && slices.Contains(o.Cleared, r.CounterID) }
		_ = Reset(ctx, m.engine, slices.DeleteFunc(named, isDone)) // if it fails, the rejections go on standing
	}
	m.carriedOut = onTheBoard
	return obeyed
}
