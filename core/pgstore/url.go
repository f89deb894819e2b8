package pgstore

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// poolSize has spare places, as pgx keeps that of a silent connection for 15 s after giving it up.
	poolSize = 4 * maxConnections
	// connectTimeout replaces pgx's two minutes, for which a lost attempt would keep its place in the pool.
	connectTimeout = 5 * time.Second
	// A connection that has been idle for spareAfter is closed at the next look, as the application
	// may need its place. The pool lends the one used last, so reading the overrides keeps only one open.
	spareAfter, lookEvery = 2 * time.Second, 3 * time.Second
)

// validStart is that of a URL, or of keywords and values. pgx takes any other text with an = in it
// for an unknown keyword, and sends that, password and all, to its default host.
var validStart = regexp.MustCompile(`^(postgres://|postgresql://|[a-z_]+\s*=)`)

// assignedURL is a line of an environment file, which would pass for a keyword and its value.
var assignedURL = regexp.MustCompile(`^\w+\s*=\s*['"]?postgres(ql)?://`)

// poolConfig reads the URL. Its errors repeat no part of it, as that may be the password.
func poolConfig(url string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	if strings.IndexAny(url, `"'`) == 0 {
		return nil, errors.New("the URL starts with a quote; remove the quotes around it")
	}
	if !validStart.MatchString(url) || assignedURL.MatchString(url) {
		return nil, errors.New("the URL must start with postgres:// or postgresql://, in lower case and without a driver's name, or else with a keyword such as host=")
	}
	cfg, err := pgxpool.ParseConfig(url)
	// An @ in one of these names shows that a part of the password has slipped into it.
	if err != nil || strings.Contains(url, "://") && strings.Contains(cfg.ConnConfig.Host+cfg.ConnConfig.Database, "@") {
		return nil, errors.New("the URL or one of its options cannot be read; write it as postgres://user:password@host:5432/database, with special characters percent-encoded, and check that the files it names exist")
	}
	// The URL is often the application's too, and then its sizes are meant for another pool.
	cfg.MaxConns = poolSize
	cfg.MinConns = 0
	cfg.MinIdleConns = 0
	cfg.MaxConnIdleTime = spareAfter
	cfg.HealthCheckPeriod = lookEvery
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectTimeout)
	return cfg, nil
}
