package redisstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

// refusedByRedis starts the script's report of an error of Redis's own.
const refusedByRedis = "redis refused: "

// permissions is the ACL that the store needs. A Cluster needs +cluster|slots and +asking too.
const permissions = "+eval +evalsha +time +mget +get +set +setrange +del +pttl +pexpire +llen +lindex +lrange +lset +lrem +ltrim +rpush +ping +select"

var errForeignReply = errors.New("the reply is not the script's")

// classify tells a fault in the script, and one in the set-up, from an outage.
func classify(err error) error {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, moved := redis.IsMovedError(err)
	switch text := err.Error(); {
	case redis.IsAuthError(err):
		return remote.SetupError("redis refused the user name or password; correct them in the URL, where a Sentinel's primary has ?password=", err)
	case redis.IsPermissionError(err):
		return missingPermission(err)
	case badCertificate:
		return remote.SetupError("the server's certificate is refused; give it one for its host, from an authority that this system trusts", err)
	case moved:
		return remote.SetupError("the key is on another node of a Cluster; set mode: cluster", err)
	case errors.Is(err, errForeignReply), strings.HasPrefix(text, "ERR unknown command"), strings.Contains(text, "cluster support disabled"),
		strings.Contains(text, "DB index"), strings.Contains(text, "SELECT is not allowed"):
		return remote.SetupError("the server is not what the settings say; check mode and the URL, and use Redis 6.2 or later, or Valkey", err)
	case isFull(text):
		return fmt.Errorf("%w: %w", store.ErrFull, err)
	case strings.Contains(text, refusedByRedis), strings.Contains(text, "user_script"):
		return scriptFailure(text, nil)
	default:
		return err
	}
}

// fullWords are those in which Redis and Valkey, Dragonfly, and Upstash refuse a write for lack of room.
var fullWords = []string{"OOM ", "Out of memory", "DB capacity quota exceeded"}

// isFull looks anywhere in an error, as a server may wrap it in that of the script.
func isFull(text string) bool {
	return slices.ContainsFunc(fullWords, func(words string) bool { return strings.Contains(text, words) })
}

// ownAlgorithms are those whose Lua is known to be right.
var ownAlgorithms = append(algorithm.Builtin(), counting.Algorithms...)

func hasCustomAlgorithm(op store.Op) bool { return !slices.Contains(ownAlgorithms, op.Rule.Algorithm) }

// scriptFailure explains an error that the script has met with some ops, or as a whole.
func scriptFailure(text string, ops []store.Op) error {
	inLua := !strings.Contains(text, refusedByRedis)
	switch {
	case inLua && slices.ContainsFunc(ops, hasCustomAlgorithm):
		return fmt.Errorf("%w in a Lua step: %s", store.ErrBug, text)
	case inLua:
		return remote.SetupError("the server cannot run the store's Lua script; use Redis 6.2 or later, or Valkey, and check the syntax of a custom algorithm's Lua", errors.New(text))
	case isFull(text):
		return fmt.Errorf("%w: %s", store.ErrFull, text)
	// Each version of Redis has other words for it.
	case strings.Contains(text, "NOPERM"), strings.Contains(text, "ACL failure"), strings.Contains(text, "The user executing the script can't"):
		return missingPermission(errors.New(text))
	default:
		return errors.New(text)
	}
}

func missingPermission(cause error) error {
	return remote.SetupError("the Redis user lacks a permission; grant it the keys under the prefix, and "+permissions, cause)
}

// wasClosed reports whether the other side had closed the connection.
func wasClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
