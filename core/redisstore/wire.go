package redisstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// The script takes one key for each op, then one more for each op with a log, and
// one argument. That is a head, the runs and the rules, as big-endian integers with
// these sizes in bytes:
//
//	head  time 8 (0 for Redis's own), ops 2, where the rules start 4
//	run   verb 1, whether to try the shortcut 1, ops per request 2, requests 2, and then its ops
//	op    the shortcut's terms 24, cost 8, stamp 8, rule 2, shadow 1
//	rule  algorithm 2, align 1, excess 1, soft 1, limit 8, interval 8, capacity 8,
//	      maxLockout 8, holder 8, usedUntil 8, usedAt 8, and if aligned to a month or
//	      otherwise three ends 24
//
// A run is requests in a row that differ only in their keys. reply.go has the reply.
const (
	headSize = 14
	ruleSize = 61
	// Offsets in a run.
	runRequestsAt = 4
	runOpsAt      = 6

	// firstKey comes after the command, the script and the number of keys.
	firstKey = 3

	// refuse is a Take whose stage has failed elsewhere: only penalties are written.
	refuse = store.Reset + 1
)

// call is one run of the script, for one request or many.
type call struct {
	// Requests add to these until the batch is sent.
	args      []any
	ops       int
	shiftKeys []any
	rules     []algorithm.Rule
	runs      []byte
	lastRunAt int

	argument []byte
	// writing is asked as the argument is written, and says whether it still should be.
	writing func() bool
	// written says that the latest attempt has carried the requests to Redis.
	written bool

	reply string
	// answers has where each op's answer starts in reply.
	answers []int
	err     error
}

// newCall allocates a call together with room for one request, which on a Cluster
// is all that most have.
func newCall() *call {
	room := new(struct {
		call     call
		args     [firstKey + 3]any
		rules    [1]algorithm.Rule
		runs     [96]byte
		argument [144]byte
		answers  [1]int
	})
	room.call = call{
		args:     room.args[:firstKey],
		rules:    room.rules[:0],
		runs:     room.runs[:0],
		argument: room.argument[:0],
		answers:  room.answers[:0],
	}
	return &room.call
}

// add appends a request, and returns the index of its first op.
func (c *call) add(verb store.Verb, keys []string, ops []store.Op) (first int) {
	first = c.ops
	runAt := len(c.runs)
	c.runs = append(c.runs, byte(verb), byteOf(mayTakeShortcut(verb, ops)))
	c.runs = binary.BigEndian.AppendUint16(c.runs, uint16(len(ops)))
	c.runs = binary.BigEndian.AppendUint16(c.runs, 1)
	for i := range ops {
		c.addOp(keys[i], &ops[i])
	}
	c.joinRuns(runAt)
	return first
}

func (c *call) addOp(key string, op *store.Op) {
	rule := slices.Index(c.rules, *op.Rule)
	if rule < 0 {
		rule = len(c.rules)
		c.rules = append(c.rules, *op.Rule)
	}
	c.runs = appendShortcutTerms(c.runs, op.Rule)
	c.runs = appendNumbers(c.runs, op.Cost, op.Stamp)
	c.runs = binary.BigEndian.AppendUint16(c.runs, uint16(rule))
	c.runs = append(c.runs, byteOf(op.Shadow))

	c.ops++
	c.args = append(c.args, key)
	if op.Rule.Algorithm.KeepsLog {
		c.shiftKeys = append(c.shiftKeys, key+shiftsSuffix)
	}
}

// joinRuns folds the run that was just added into the one before, if they are alike.
func (c *call) joinRuns(addedAt int) {
	before := c.runs[c.lastRunAt:addedAt]
	added := c.runs[addedAt:]
	alike := addedAt > 0 && before[0] == added[0] && bytes.Equal(before[runOpsAt:], added[runOpsAt:])
	if !alike {
		c.lastRunAt = addedAt
		return
	}
	requests := before[runRequestsAt:]
	binary.BigEndian.PutUint16(requests, binary.BigEndian.Uint16(requests)+1)
	c.runs = c.runs[:addedAt]
}

// mayTakeShortcut reports whether a request charges fixed windows and nothing else.
func mayTakeShortcut(verb store.Verb, ops []store.Op) bool {
	if verb != store.Take {
		return false
	}
	for i := range ops {
		if ops[i].Rule.Algorithm != algorithm.FixedWindow || ops[i].Cost == 0 {
			return false
		}
	}
	return true
}

// appendShortcutTerms appends the limit; the interval, or 0 if only the long way can open a
// window; and the end that a window must have, or 0.
func appendShortcutTerms(b []byte, r *algorithm.Rule) []byte {
	if r.Align != algorithm.AlignNone || r.Ends[0] != 0 {
		return appendNumbers(b, r.Limit, 0, r.Ends[1])
	}
	return appendNumbers(b, r.Limit, r.Interval, 0)
}

func (c *call) spansHashSlots() bool {
	keys := make([]string, c.ops)
	for i := range keys {
		keys[i], _ = c.args[firstKey+i].(string)
	}
	return spansHashSlots(keys)
}

// seal completes the arguments.
func (c *call) seal(s *script, now int64, writing func() bool) {
	rulesAt := headSize + len(c.runs) + 1 // Lua counts from 1
	b := slices.Grow(c.argument, rulesAt+ruleSize*len(c.rules))
	b = appendNumbers(b, now)
	b = binary.BigEndian.AppendUint16(b, uint16(c.ops))
	b = binary.BigEndian.AppendUint32(b, uint32(rulesAt))
	b = append(b, c.runs...)
	for i := range c.rules {
		b = appendRule(b, s, &c.rules[i], now)
	}
	c.argument = b
	c.writing = writing

	c.args[firstKey-1] = c.ops + len(c.shiftKeys)
	c.args = append(c.args, c.shiftKeys...)
	c.args = append(c.args, c) // see MarshalBinary
}

func appendRule(b []byte, s *script, r *algorithm.Rule, now int64) []byte {
	align, ends := r.Align, r.Ends
	if ends[0] != 0 {
		align = algorithm.AlignOther
	} else if align == algorithm.AlignMonth { // Lua has no calendar
		ends = algorithm.MonthEnds(cmp.Or(now, time.Now().UnixMicro()))
	}
	b = binary.BigEndian.AppendUint16(b, uint16(slices.Index(s.algorithms, r.Algorithm)))
	b = append(b, byte(align), byte(r.Excess), byteOf(r.Soft))
	b = appendNumbers(b, r.Limit, r.Interval, r.Capacity, r.MaxLockout, r.Holder, r.UsedUntil, r.UsedAt)
	if align >= algorithm.AlignMonth {
		b = appendNumbers(b, ends[:]...)
	}
	return b
}

// MarshalBinary is how go-redis gets the argument, at the moment that it has a
// connection. Once the requests have stopped waiting it is empty, and the script
// does nothing: they have been counted elsewhere.
func (c *call) MarshalBinary() ([]byte, error) {
	c.written = c.writing()
	if !c.written {
		return nil, nil
	}
	return c.argument, nil
}

// String is the argument in a trace of the client's.
func (c *call) String() string { return "requests" }

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

func byteOf(flag bool) byte {
	if flag {
		return 1
	}
	return 0
}
