// Package pgstore keeps counters in PostgreSQL, so that many servers enforce one exact
// limit, and an admitted request outlasts a crash of the database.
//
// Requests that arrive together share a transaction (counters.go). For fixed windows that is one
// round trip (shortcut.go), and otherwise two (longway.go). Servers that want the same counter take
// turns (turns.go). The algorithms run in Go. The tables are created at first use, from [Store.Schema].
package pgstore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

// Store is the PostgreSQL store. Set URL or Pool.
type Store struct {
	// URL is postgres://, or keywords and values, with pgx's options.
	URL string
	// Pool is the application's own, which stays open when the engine closes. The store
	// uses at most four of its connections at a time.
	Pool *pgxpool.Pool
	// Prefix starts the names of the tables. Default: "ratelimit".
	Prefix string
	// Timeout is how long a transaction may take, from 1 ms to 1 minute. A request waits for
	// at most four times as long, queue and connecting included. Default: 1 s.
	Timeout time.Duration
}

// FromSettings lets a policy file have this store:
//
//	config.Load("limits.yaml", config.WithStore("postgres", pgstore.FromSettings))
func FromSettings(settings map[string]string) (_ store.Store, err error) {
	var s Store
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		switch text := settings[name]; strings.ToLower(name) {
		case "url":
			s.URL = text
		case "prefix":
			s.Prefix = text
		case "timeout":
			s.Timeout, err = rate.ParseInterval(text)
		default:
			err = fmt.Errorf("unknown field %.80q; %s", name, spell.Fix(name, []string{"url", "prefix", "timeout"}))
		}
		if err != nil {
			return nil, err
		}
	}
	return s, s.Validate()
}

// String leaves out the URL, which may hold a password.
func (s Store) String() string { return "PostgreSQL" }

func (s Store) prefix() string         { return cmp.Or(s.Prefix, "ratelimit") }
func (s Store) timeout() time.Duration { return cmp.Or(s.Timeout, time.Second) }

// validPrefix needs no quotes in SQL, and leaves room within a name's 63 bytes.
var validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

// Validate reports a setting that cannot work. It connects to nothing.
func (s Store) Validate() (err error) {
	switch {
	case s.URL == "" && s.Pool == nil:
		return errors.New("the URL is missing; add one, as in url: postgres://app@localhost/app")
	case s.URL != "" && s.Pool != nil:
		return errors.New("both URL and Pool are set; keep one")
	case !validPrefix.MatchString(s.prefix()):
		return fmt.Errorf("the prefix %.80q cannot start a table's name; use up to 40 of a to z, _ and digits, with no digit first. To choose a schema, set the user's search_path", s.Prefix)
	case s.Pool == nil:
		_, err = poolConfig(s.URL)
	}
	return cmp.Or(remote.CheckTimeout(s.timeout()), err)
}

// Check accepts every algorithm.
func (Store) Check(*algorithm.Algorithm) error { return nil }

// KeepsLeases implements store.Leaser.
func (Store) KeepsLeases() {}

// Open connects to nothing: the first request does.
func (s Store) Open(env store.Env) (store.Counters, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	db, err := openDatabase(s, env.Logger)
	if err != nil {
		return nil, err
	}
	return newCounters(db, env), nil
}
