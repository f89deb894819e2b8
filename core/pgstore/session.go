package pgstore

import (
	"context"
	"crypto/sha256"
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

// statement is SQL that names the tables by the default prefix, with up to nine arguments.
type statement struct {
	sql  string
	args []literal
}

func query(sql string, args ...literal) statement { return statement{sql, args} }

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
	var message strings.Builder
	for _, c := range commands {
		message.WriteString(c.text)
		message.WriteString(";\n")
	}
	results, err := s.conn.Exec(ctx, message.String()).ReadAll()
	results = slices.DeleteFunc(results, func(r *pgconn.Result) bool { return r.Err != nil })

	var tuples []tuple
	for i, c := range commands {
		switch {
		case i >= len(results):
			return nil, s.failedAt(c, err)
		case c.prepares != "":
			s.prepared[c.sql] = c.prepares // which a rollback does not undo
		case c.sql != commitSQL:
			tuples = results[i].Rows
		}
	}
	return tuples, err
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

// command is a part of a message that gets one result.
type command struct {
	text string
	// sql is its statement's.
	sql string
	// prepares is the name that it gives the statement, if it does.
	prepares string
}

// commandsFor prepares the statements with arguments where it can, as planning costs more than running.
func (s *session) commandsFor(statements []statement) []command {
	commands := make([]command, 0, len(statements))
	for _, st := range statements {
		if s.prepared == nil || len(st.args) == 0 {
			commands = append(commands, command{text: st.inline(s.prefix), sql: st.sql})
			continue
		}
		name, known := s.prepared[st.sql]
		if !known {
			sql := withPrefix(st.sql, s.prefix)
			name = fmt.Sprintf("ratelimit_%.12x", sha256.Sum256([]byte(s.prefix+sql)))
			commands = append(commands, command{text: "PREPARE " + name + " AS " + sql, sql: st.sql, prepares: name})
		}
		commands = append(commands, command{text: st.execute(name), sql: st.sql})
	}
	return commands
}

func (st statement) inline(prefix string) string {
	sql := withPrefix(st.sql, prefix)
	if len(st.args) == 0 {
		return sql
	}
	var pairs []string
	for i, arg := range st.args {
		pairs = append(pairs, fmt.Sprint("$", i+1), string(arg))
	}
	return strings.NewReplacer(pairs...).Replace(sql)
}

func (st statement) execute(name string) string {
	args := make([]string, len(st.args))
	for i, arg := range st.args {
		args[i] = string(arg)
	}
	return "EXECUTE " + name + "(" + strings.Join(args, ", ") + ")"
}

// rollBack ends a transaction that is still open. If that fails, the pool closes the connection.
func (s *session) rollBack(ctx context.Context) {
	const idle = 'I'
	if s.conn.TxStatus() != idle {
		_, _ = s.send(ctx, query("ROLLBACK"))
	}
}
