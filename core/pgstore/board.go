package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	postSQL = `
INSERT INTO ratelimit_posts (board, name, body, expires) VALUES ($1, $2, $3, now() + $4::interval)
ON CONFLICT (board, name) DO UPDATE SET body = excluded.body, expires = excluded.expires`
	readBoardSQL = `SELECT body FROM ratelimit_posts WHERE board = $1 AND expires > now() ORDER BY expires DESC LIMIT $2`
)

// Post implements store.Board.
func (db *database) Post(ctx context.Context, board, name, text string, keepFor time.Duration) error {
	return db.aside(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, db.sql(postSQL), board, name, text, keepFor)
		return err
	})
}

// ReadBoard implements store.Board.
func (db *database) ReadBoard(ctx context.Context, board string) (texts []string, err error) {
	err = db.aside(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		rows, _ := conn.Query(ctx, db.sql(readBoardSQL), board, store.MaxPosts) // the rows have its error too
		texts, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	return texts, err
}
