package pgstore

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

var (
	// errInDoubt is the only failure after which a transaction may have taken effect.
	errInDoubt = errors.New("the commit got no answer")
	// errLockIsHeld is no outage: the server is well, and others want the same counters.
	errLockIsHeld = fmt.Errorf("%w: a lock was held for long", store.ErrBusy)
	// errNoRoomForLocks is no outage, as a flood could cause it, and would then pass uncounted under allow.
	errNoRoomForLocks = fmt.Errorf("%w: the server has no room for more locks, so raise its max_locks_per_transaction", store.ErrBusy)
)

// PostgreSQL's error codes.
const (
	connectionExceptions  = "08"    // a class, with which its codes start
	protocolViolation     = "08P01" // PgBouncer's, for all that it refuses
	readOnly              = "25006"
	unknownStatement      = "26000"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	unknownDatabase       = "3D000"
	unknownSchema         = "3F000"
	insufficientPrivilege = "42501"
	undefinedColumn       = "42703"
	unknownParameter      = "42704"
	undefinedTable        = "42P01"
	duplicateStatement    = "42P05"
	diskFull              = "53100"
	tooManyClients        = "53300"
	lockNotAvailable      = "55P03"
	queryCanceled         = "57014"
	deadlockDetected      = "40P01"
	idleForTooLong        = "25P03"
)

// codeOf returns "" for an error that is not the server's.
func codeOf(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func lostStatement(err error) bool {
	return codeOf(err) == unknownStatement || codeOf(err) == duplicateStatement
}

// endedAWait includes a cancelled query, as PostgreSQL can report a lock's timeout so.
func endedAWait(err error) bool {
	code := codeOf(err)
	return code == lockNotAvailable || code == queryCanceled || code == deadlockDetected
}

// tooManyLocks reports whether the server's table of locks is full. Only the error's hint tells
// that from any other lack of memory.
func tooManyLocks(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.Contains(refusal.Hint, "max_locks_per_transaction")
}

func bouncerSays(err error, text string) bool {
	return codeOf(err) == protocolViolation && strings.Contains(err.Error(), text)
}

func tooManyConnections(err error) bool {
	return codeOf(err) == tooManyClients || bouncerSays(err, "no more connections allowed")
}

// bouncerGaveUp reports whether PgBouncer has dropped a message for which it had no connection.
func bouncerGaveUp(err error) bool { return bouncerSays(err, "query_wait_timeout") }

// refusedOnlyTLS is false where sslmode allows a second attempt without TLS, and that has failed too.
func refusedOnlyTLS(err error) bool {
	return strings.HasSuffix(err.Error(), "server refused TLS connection")
}

// rolledBack reports whether an error is the server's word that the transaction is undone. Most
// that end the session are not, as they can come after the commit. Nor is a pooler's word that
// it has lost the server.
func rolledBack(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || strings.HasPrefix(refusal.Code, connectionExceptions) {
		return bouncerGaveUp(err)
	}
	return cmp.Or(refusal.SeverityUnlocalized, refusal.Severity) == "ERROR" || refusal.Code == idleForTooLong
}

// classify tells a fault in the set-up from an outage, and says whether anything may have changed.
func (db *database) classify(err error) error {
	if err == nil || errors.Is(err, errInDoubt) {
		return err
	}
	code := codeOf(err)
	switch {
	case strings.Contains(err.Error(), "x509: "): // pgx checks some modes by itself, with no one type of error
		return remote.SetupError("the server's certificate is refused; name its authority's file in the URL's sslrootcert, and use a host that it is for", err)
	case code == invalidPassword, code == invalidAuthorization, bouncerSays(err, "authentication failed"), bouncerSays(err, "no such user"):
		return remote.SetupError("the server refused the user or the password; correct them in the URL, or admit the user in pg_hba.conf", err)
	case code == unknownDatabase, bouncerSays(err, "no such database"):
		return remote.SetupError("the database does not exist; create it, or correct its name in the URL", err)
	case code == insufficientPrivilege, code == unknownSchema:
		return remote.SetupError(withPrefix("the user lacks a right; let it create tables in the first schema of its search_path, or run pgstore's schema.sql in any schema of that path, "+
			"GRANT USAGE on that schema, and GRANT SELECT, INSERT, UPDATE, DELETE ON ratelimit_counters, ratelimit_overrides, ratelimit_posts", db.prefix), err)
	case code == undefinedColumn:
		return remote.SetupError("a table with this prefix is not the store's; choose another prefix", err)
	case code == readOnly:
		return remote.SetupError("the server is read-only; name the primary in the URL, or add target_session_attrs=read-write", err)
	case code == unknownParameter, bouncerSays(err, "unsupported startup parameter"):
		return remote.SetupError("the server refuses one of the URL's parameters; remove it, and to choose a schema use ALTER ROLE with SET search_path", err)
	case code == "" && refusedOnlyTLS(err):
		return remote.SetupError("the server has no TLS; turn that on there, or change the URL's sslmode", err)
	case bouncerGaveUp(err):
		return errPoolerIsFull
	case tooManyLocks(err):
		return errNoRoomForLocks
	case code == diskFull:
		return fmt.Errorf("%w: %w", store.ErrFull, err)
	default:
		return guard.NotRun(err)
	}
}
