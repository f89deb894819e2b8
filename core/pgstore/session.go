package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// session sends statements on one connection, many in one message of the simple protocol.
// PostgreSQL starts on such a message only when it has all of it, and then needs nothing more
// from the client. A pipeline, in contrast, keeps its locks while it waits for a lost packet.
type session struct {
	conn   *pgconn.PgConn
	prefix string
	// direct says that no pooler is in between, which could give each transaction another backend.
	direct bool
	// prepared has the name of each statement that the backend knows. It is nil if that keeps none.
	prepared map[string]string
	// preamble starts each transaction, unless the store has the backend to itself.
	preamble []statement
}

// sessionOf returns nil for a connection that is new to the store.
func sessionOf(conn *pgconn.PgConn, prefix string) *session {
	s, _ := conn.CustomData()[sessionKey+prefix].(*session)
	return s
}

const sessionKey = "ratelimit "

// newSession costs a round trip or two. A pooler gives its clients process ids of its own.
func newSession(ctx context.Context, conn *pgconn.PgConn, s Store) (*session, error) {
	created := &session{conn: conn, prefix: s.prefix()}
	found, err := created.send(ctx, query(fmt.Sprintf("SELECT 1 WHERE pg_backend_pid() = %d", conn.PID())))
	if err != nil {
		return nil, err
	}
	created.direct = len(found) > 0
	if created.direct {
		created.prepared = map[string]string{}
	}
	created.preamble = []statement{query(isolationSQL), settings(s.timeout(), forTheTransaction)}
	if created.direct && s.Pool == nil {
		created.preamble = nil
		if _, err := created.send(ctx, query(sessionIsolationSQL), settings(s.timeout(), forTheSession)); err != nil {
			return nil, err
		}
	}
	conn.CustomData()[sessionKey+created.prefix] = created
	return created, nil
}

// begin returns the start of a transaction, with some statements.
func (s *session) begin(statements ...statement) []statement {
	return slices.Concat(s.preamble, statements)
}

// commit is send for a message that changes something, and ends its transaction.
func (s *session) commit(ctx context.Context, statements ...statement) ([]tuple, error) {
	tuples, err := s.send(ctx, statements...)
	if err != nil && !rolledBack(err) && !pgconn.SafeToRetry(err) {
		return nil, fmt.Errorf("%w: %w", errInDoubt, err)
	}
	return tuples, err
}

// send makes one round trip, and returns the tuples of the last statement that is not the COMMIT.
func (s *session) send(ctx context.Context, statements ...statement) ([]tuple, error) {
	commands := s.commandsFor(statements)
	replies := s.conn.Exec(ctx, join(commands))
	var tuples []tuple
	for _, c := range commands {
		if !replies.NextResult() {
			return nil, s.failedAt(c, replies.Close())
		}
		found, err := readTuples(replies.ResultReader())
		switch {
		case err != nil:
			return nil, s.failedAt(c, cmp.Or(replies.Close(), err))
		case c.prepares != "":
			s.prepared[c.sql] = c.prepares // which a rollback does not undo
		case c.sql != commitSQL:
			tuples = found
		}
	}
	return tuples, replies.Close()
}

// failedAt draws the conclusions from a command's error.
func (s *session) failedAt(c command, err error) error {
	switch {
	case err == nil:
		return errors.New("the server's reply is incomplete")
	case lostStatement(err): // to the application, which may share the connection
		s.prepared = nil
		return err
	case endedAWait(err) && strings.HasPrefix(c.sql, lockTableSQL):
		return fmt.Errorf("something else has locked the table, such as CREATE INDEX: %w", err)
	case endedAWait(err):
		return fmt.Errorf("%w: %w", errLockIsHeld, err)
	default:
		return err
	}
}

// rollBack ends a transaction that is still open. If that fails, the pool closes the connection.
func (s *session) rollBack(ctx context.Context) {
	const idle = 'I'
	if s.conn.TxStatus() != idle {
		_, _ = s.send(ctx, query("ROLLBACK"))
	}
}
