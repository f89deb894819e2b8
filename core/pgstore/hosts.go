package pgstore

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errPassedOver = errors.New("passed over, as another host worked last time")

// hosts remembers the addresses of a URL that were tried in vain before one worked. pgx starts
// at the first each time, and would give a silent one the whole connect timeout again.
type hosts struct {
	mu         sync.Mutex
	passedOver []string
}

// beforeConnect changes the settings of one new connection.
func (h *hosts) beforeConnect(_ context.Context, cfg *pgx.ConnConfig) error {
	var tried []string // under h.mu, as pgx dials again to cancel a query
	dial := cfg.DialFunc
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		h.mu.Lock()
		skip := slices.Contains(h.passedOver, addr)
		tried = append(tried, addr)
		h.mu.Unlock()
		if skip {
			return nil, errPassedOver
		}
		return dial(ctx, network, addr)
	}
	cfg.AfterConnect = func(context.Context, *pgconn.PgConn) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		worked := tried[len(tried)-1]
		h.passedOver = slices.DeleteFunc(slices.Clone(tried), func(addr string) bool { return addr == worked })
		return nil
	}
	return nil
}

// forget is for a host that does not work any more.
func (h *hosts) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.passedOver = nil
}
