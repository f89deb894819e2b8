package pgstore

import (
	"context"
	_ "embed"
	"strings"
)

//go:embed schema.sql
var schemaSQL string

const tablesGone = "a table of the store is gone with all that it held, so an empty one is made; " +
	"to restore a backup, stop every server, drop the store's tables, restore them, and only then start the servers"

// Schema returns the SQL that creates the tables, for a migration tool. Where they exist, the
// store needs only to select, insert, update and delete in them.
func (s Store) Schema() string { return withPrefix(schemaSQL, s.prefix()) }

// withPrefix adapts SQL that names the tables by the default prefix.
func withPrefix(sql, prefix string) string { return strings.ReplaceAll(sql, "ratelimit_", prefix+"_") }

// createTables holds a lock, as IF NOT EXISTS fails when two servers run it at once.
func (db *database) createTables(ctx context.Context, s *session) error {
	_, err := s.send(ctx, s.begin(db.lock(schemaLock), query(schemaSQL))...)
	return err
}
