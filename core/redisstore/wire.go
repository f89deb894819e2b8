package redisstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// The script takes one key for each op, and two arguments of big-endian integers
// with these sizes in bytes:
//
//	ARGV[1]  time 8 (0: Redis's own), then per rule: algorithm 2, align 1, limit 8, interval 8, capacity 8, maxLockout 8
//	ARGV[2]  per run: verb 1, ops 2, requests 2, then per op: rule 2, shadow 1, cost 8, stamp 8
//
// A run is requests in a row that differ only in their keys.
//
// It replies with the time, the answers, and for each request that failed the
// index of its first op and a message. An answer is: flags 1, remaining 8,
// reset 8, wait 8, stamp 8.
const (
	firstKey   = 3 // after the command, the script and the number of keys
	answerSize = 33

	flagAllowed   = 1
	flagPenalises = 2

	// refuse is a Take whose stage has failed elsewhere: only penalties are written.
	refuse = store.Reset + 1

	refusedByRedis = "redis refused: "
)

// tagSize is the length of a key's hash tag, and counterSize of what follows it.
const tagSize, counterSize = 32, len("}:") + 16

// keyOf names a counter as prefix:v1:{client}:counter. This is the stored format.
// The braces put a client's counters into one slot of a Cluster.
func keyOf(prefix string, op *store.Op) string {
	var space [128]byte
	var counter [8]byte
	client := sha256.Sum256(op.Key)
	binary.BigEndian.PutUint64(counter[:], op.Counter)
	key := hex.AppendEncode(append(append(space[:0], prefix...), ":v1:{"...), client[:tagSize/2])
	return string(hex.AppendEncode(append(key, "}:"...), counter[:]))
}

func tagOf(key string) string { return key[len(key)-counterSize-tagSize : len(key)-counterSize] }

// call is one run of the script, for one request or many.
type call struct {
	// Requests add to these until the batch is taken.
	args    []any
	rules   []*algorithm.Rule
	runs    []byte
	lastRun int // where it starts in runs

	reply []any
	err   error
}

func newCall(room int) *call {
	return &call{args: make([]any, firstKey, firstKey+room+2), runs: make([]byte, 0, 128)}
}

// add appends a request, and returns the index of its first op.
func (c *call) add(verb store.Verb, keys []string, ops []store.Op) (first int) {
	first, start := len(c.args)-firstKey, len(c.runs)
	c.runs = append(binary.BigEndian.AppendUint16(append(c.runs, byte(verb)), uint16(len(ops))), 0, 1)
	for i := range ops {
		op := &ops[i]
		rule := slices.Index(c.rules, op.Rule)
		if rule < 0 {
			rule, c.rules = len(c.rules), append(c.rules, op.Rule)
		}
		var shadow byte
		if op.Shadow {
			shadow = 1
		}
		c.runs = appendNumbers(append(binary.BigEndian.AppendUint16(c.runs, uint16(rule)), shadow), op.Cost, op.Stamp)
		c.args = append(c.args, keys[i])
	}
	const requests, firstOp = 3, 5 // offsets in a run
	if last, next := c.runs[c.lastRun:start], c.runs[start:]; start > 0 && last[0] == next[0] && bytes.Equal(last[firstOp:], next[firstOp:]) {
		binary.BigEndian.PutUint16(last[requests:], binary.BigEndian.Uint16(last[requests:])+1)
		c.runs = c.runs[:start]
	} else {
		c.lastRun = start
	}
	return first
}

// seal completes the arguments.
func (c *call) seal(s *script, now int64) {
	head := appendNumbers(make([]byte, 0, 48), now)
	for _, r := range c.rules {
		head = binary.BigEndian.AppendUint16(head, uint16(slices.Index(s.algorithms, r.Algorithm)))
		head = appendNumbers(append(head, byte(r.Align)), r.Limit, r.Interval, r.Capacity, r.MaxLockout)
	}
	c.args[firstKey-1] = len(c.args) - firstKey
	c.args = append(c.args, head, c.runs)
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

// read copies one request's answers into its ops. A rejection that asks for a
// penalty sets Outcome.Write.
func (c *call) read(first int, ops []store.Op) error {
	if c.err != nil {
		return classify(c.err)
	}
	var answers string
	if len(c.reply) >= 2 {
		answers, _ = c.reply[1].(string)
	}
	if len(answers) < (first+len(ops))*answerSize {
		return errors.New("redis: the reply is not the script's; connect to Redis 6.2 or later, or Valkey")
	}
	for i := 2; i+1 < len(c.reply); i += 2 {
		if c.reply[i] == int64(first) {
			return scriptFailure(fmt.Sprint(c.reply[i+1]))
		}
	}
	now, _ := c.reply[0].(int64)
	for i := range ops {
		answer := []byte(answers[(first+i)*answerSize:][:answerSize])
		number := func(n int) int64 { return int64(binary.BigEndian.Uint64(answer[1+8*n:])) }
		ops[i].Now = now
		ops[i].Outcome = algorithm.Outcome{
			Result: algorithm.Result{Allowed: answer[0] == flagAllowed, Remaining: number(0), Reset: number(1), Wait: number(2), Stamp: number(3)},
			Write:  answer[0] == flagPenalises,
		}
	}
	return nil
}

// classify tells a fault in the script from an outage.
func classify(err error) error {
	switch text := err.Error(); {
	case redis.IsAuthError(err):
		return fmt.Errorf("redis refused the user name or password; correct them in the URL: %w", err)
	case redis.IsOOMError(err):
		return fmt.Errorf("%w: %w", store.ErrFull, err)
	case strings.Contains(text, refusedByRedis), strings.Contains(text, "user_script"):
		return scriptFailure(text)
	default:
		return err
	}
}

func scriptFailure(text string) error {
	switch {
	case !strings.Contains(text, refusedByRedis):
		return fmt.Errorf("%w in a Lua step: %s", store.ErrBug, text)
	case strings.Contains(text, "OOM "):
		return fmt.Errorf("%w: %s", store.ErrFull, text)
	default:
		return errors.New(text)
	}
}
