package pgstore

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	postSQL = `
INSERT INTO ratelimit_posts (board, name, body, expires)
VALUES (encode($1::bytea, 'escape'), encode($2::bytea, 'escape'), convert_from($3::bytea, pg_client_encoding()), now() + $4::bigint * interval '1 ms')
ON CONFLICT (board, name) DO UPDATE SET body = excluded.body, expires = excluded.expires`
	readBoardSQL = `
SELECT body FROM ratelimit_posts WHERE board = encode($1::bytea, 'escape') AND expires > now() ORDER BY expires DESC LIMIT $2::int`
)

// Post implements store.Board.
func (db *database) Post(ctx context.Context, board, name, body string, keepFor time.Duration) error {
	_, err := db.writeAside(ctx, query(postSQL, text(board), text(name), text(body), milliseconds(keepFor)))
	return err
}

// ReadBoard implements store.Board.
func (db *database) ReadBoard(ctx context.Context, board string) (texts []string, err error) {
	tuples, err := db.readAside(ctx, query(readBoardSQL, text(board), number(store.MaxPosts)))
	for _, t := range tuples {
		texts = append(texts, string(t[0]))
	}
	return texts, err
}
