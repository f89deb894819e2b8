package pgstore

import (
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
)

func TestWhichErrorsAtACommitAreARollback(t *testing.T) {
	for err, want := range map[error]bool{
		&pgconn.PgError{Severity: "ERROR", Code: diskFull}:          true,
		&pgconn.PgError{Severity: "FATAL", Code: idleForTooLong}:    true,
		&pgconn.PgError{Severity: "FATAL", Code: "57P01"}:           false, // a shutdown
		&pgconn.PgError{Severity: "ERROR", Code: protocolViolation}: false,
		&pgconn.PgError{Severity: "ERROR", Code: "08006"}:           false, // a pooler has lost the server
		io.ErrUnexpectedEOF: false,
	} {
		assert.Equal(t, want, rolledBack(err), err.Error())
	}
}
