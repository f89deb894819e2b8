// Package fleet shows all servers on one page.
//
// Each server that takes part posts a summary of its journal on a board in the store every few
// seconds, and readers merge those. A rejection's counter stays with its server, so a reset of
// it is an order on a second board, which that server carries out (orders.go).
package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// The boards' names are part of the stored format.
	serversBoard = "servers"
	ordersBoard  = "resets"

	lookEvery = time.Second
	postEvery = 3 * time.Second
	// keepFor is how long a server stays on the page after its last post.
	keepFor = 15 * time.Second
)

// ErrNoBoard says that the store cannot hold the summaries.
var ErrNoBoard = errors.New("the store cannot show all servers; have its Counters implement store.Board, or use one of the library's shared stores")

// Server is what only one process knows. Its JSON is the stored format.
type Server struct {
	ID    string    `json:"id"`
	Host  string    `json:"host"`
	PID   int       `json:"pid"`
	Since time.Time `json:"since"`
	Now   time.Time `json:"now"`
	// InMemory says that the counters and overrides are this process's alone too.
	InMemory bool      `json:"inMemory"`
	StoreUp  bool      `json:"storeUp"`
	Down     time.Time `json:"downSince,omitzero"`
	Cause    string    `json:"cause,omitempty"`
	// StoreFull says that the store is not up only for lack of room.
	StoreFull bool `json:"storeFull,omitempty"`
	// StoreStarved says that this process gets no connection to the store, as others use them all.
	StoreStarved bool `json:"storeStarved,omitempty"`
	// SlowCalls is how long the calls to a slow store take.
	SlowCalls time.Duration `json:"slowCalls,omitempty"`
	// Backlog is the number of counters on which the store is behind this process.
	Backlog int `json:"backlog"`
	journal.Summary
}

// Name is for people.
func (s *Server) Name() string { return fmt.Sprintf("%s, process %d", s.Host, s.PID) }

// Health says in a few words how the server finds the store.
func (s *Server) Health() string {
	switch {
	case s.StoreFull:
		return "full"
	case s.StoreStarved:
		return "out of connections"
	case !s.StoreUp:
		return "down"
	case s.SlowCalls > 0:
		return "slow"
	case s.Backlog > 0:
		return "catching up"
	default:
		return "up"
	}
}

// This returns the server of an engine that has a journal.
func This(ctx context.Context, e *engine.Engine) Server {
	j := e.Journal.Load()
	s := Server{
		ID:        j.ID,
		PID:       os.Getpid(),
		Since:     j.Started,
		Now:       e.Time(),
		InMemory:  e.Counters.InProcess,
		StoreUp:   true,
		SlowCalls: e.Counters.Store.Slowness().Round(time.Millisecond),
		Backlog:   e.Counters.Backlog(),
		Summary:   j.Summary(),
	}
	s.Host, _ = os.Hostname() // the page does without
	if outage := e.Counters.Store.Outage(); outage != nil {
		s.StoreUp = false
		s.StoreFull = outage.Full
		s.StoreStarved = errors.Is(outage.Cause, guard.ErrStarved)
		s.Down = outage.Since
		s.Cause = strings.TrimPrefix(outage.Cause.Error(), "ratelimit: ")
	} else if len(s.Bans) > 0 {
		s.checkBans(ctx, e)
	}
	return s
}

// checkBans gives each ban its true end, and drops those that have been reset, from wherever.
func (s *Server) checkBans(ctx context.Context, e *engine.Engine) {
	j := e.Journal.Load()
	bans := j.Bans()
	counters := make([]*counter.Kept, len(bans))
	for i := range bans {
		counters[i], _ = bans[i].Counter.(*counter.Kept)
	}
	left, err := e.Access().BansLeft(ctx, counters)
	if err != nil {
		return // they are shown as they were last seen
	}
	standing := []journal.Rejection{}
	for i, ban := range bans {
		ban.Until = s.Now.Add(left[i])
		if left[i] > 0 {
			standing = append(standing, ban)
		} else {
			j.BanEnded(&ban)
		}
	}
	s.Bans = journal.First(standing, journal.Listed)
	s.BanCount = len(standing)
}

func boardOf(e *engine.Engine) (store.Board, error) {
	board, ok := e.Counters.Store.Counters.(store.Board)
	if !ok {
		return nil, ErrNoBoard
	}
	return board, nil
}

// Join has an engine that has a journal take part, until it is closed.
func Join(e *engine.Engine) error {
	board, err := boardOf(e)
	if err == nil && !e.Journal.Load().Shared.Swap(true) {
		go (&member{engine: e, board: board}).run()
	}
	return err
}

// member is a server that takes part.
type member struct {
	engine *engine.Engine
	board  store.Board
	// carriedOut has the IDs of those on the board of orders that it is done with.
	carriedOut map[string]bool
}

func (m *member) run() {
	var posted time.Time
	for tick := time.Tick(lookEvery); ; {
		obeyed := m.carryOutOrders()
		if obeyed || time.Since(posted) > postEvery-lookEvery/2 {
			posted = time.Now()
			m.post()
		}
		select {
		case <-m.engine.Closing:
			return
		case <-tick:
		}
	}
}

func (m *member) post() {
	ctx, e := context.Background(), m.engine
	server := This(ctx, e)
	text, _ := json.Marshal(&server) // none of its fields can fail
	err := m.board.Post(ctx, serversBoard, server.ID, string(text), keepFor)
	if err != nil && server.StoreUp && !e.Closed() { // an outage has been logged already
		e.Log.Seldom(slog.LevelWarn, "", "this server cannot post its summary, so the admin page of all servers leaves it out", slog.Any("error", err))
	}
}

// Read returns the servers that have posted lately, in the order of their names.
func Read(ctx context.Context, e *engine.Engine) ([]Server, error) {
	board, err := boardOf(e)
	if err != nil {
		return nil, err
	}
	servers, err := readBoard[Server](ctx, board, serversBoard)
	for i := range servers {
		servers[i].signRejections()
	}
	slices.SortFunc(servers, func(a, b Server) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), a.PID-b.PID, cmp.Compare(a.ID, b.ID))
	})
	return servers, err
}

// readBoard leaves out a post that it cannot read, as that is a later release's.
func readBoard[T any](ctx context.Context, board store.Board, name string) (posts []T, err error) {
	texts, err := board.ReadBoard(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	for _, text := range texts {
		var post T
		if json.Unmarshal([]byte(text), &post) == nil {
			posts = append(posts, post)
		}
	}
	return posts, nil
}

func (s *Server) signRejections() {
	for _, r := range s.Rejections() {
		r.Server = s.Name()
	}
}

// Rejections returns those of all the server's lists.
func (s *Server) Rejections() (all []*journal.Rejection) {
	for i := range s.Clients {
		all = append(all, &s.Clients[i].Rejection)
	}
	for i := range s.Latest {
		all = append(all, &s.Latest[i])
	}
	for i := range s.Bans {
		all = append(all, &s.Bans[i])
	}
	return all
}
