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
// one argument of big-endian integers with these sizes in bytes:
//
//	time 8 (0: Redis's own), ops 2, where the rules start 4
//	per run:  verb 1, ops 2, requests 2, then per op: the shortcut's terms 24, cost 8, stamp 8, rule 2, shadow 1
//	per rule: algorithm 2, align 1, excess 1, limit 8, interval 8, capacity 8, maxLockout 8, and if aligned to a month or otherwise three ends 8
//
// A run is requests in a row that differ only in their keys.
//
// It replies with one string: the time 8, then an answer for each op, whose first
// byte tells its form.
const (
	// The shortcut admitted the request. This is the record that it wrote.
	formRecord, recordSize = 1, 25
	// The long way: remaining 8, reset 8, wait 8, stamp 8, expires 8, the state's three numbers, and debt 8.
	formRejected, formAllowed, formPenalised, longSize = 2, 3, 4, 73
	// The request failed: a length 2, and a message.
	formFailed = 5

	firstKey = 3 // after the command, the script and the number of keys

	// refuse is a Take whose stage has failed elsewhere: only penalties are written.
	refuse = store.Reset + 1
)

// call is one run of the script, for one request or many.
type call struct {
	// Requests add to these until the batch is sent.
	args    []any
	ops     int
	shifts  []any
	rules   []algorithm.Rule
	runs    []byte
	lastRun int // where it starts in runs

	argument []byte
	// writing is asked as the argument is written, and says whether it still should be.
	writing func() bool

	reply string
	// answers has where each op's starts in reply.
	answers []int
	err     error
}

func newCall() *call {
	c := new(struct {
		call
		args     [firstKey + 3]any
		rules    [1]algorithm.Rule
		runs     [96]byte
		argument [128]byte
		answers  [1]int
	})
	c.call.args, c.call.rules, c.call.runs = c.args[:firstKey], c.rules[:0], c.runs[:0]
	c.call.argument, c.call.answers = c.argument[:0], c.answers[:0]
	return &c.call
}

// add appends a request, and returns the index of its first op.
func (c *call) add(verb store.Verb, keys []string, ops []store.Op) (first int) {
	first, start := c.ops, len(c.runs)
	c.runs = append(binary.BigEndian.AppendUint16(append(c.runs, byte(verb)), uint16(len(ops))), 0, 1)
	for i := range ops {
		op := &ops[i]
		rule := slices.Index(c.rules, *op.Rule)
		if rule < 0 {
			rule, c.rules = len(c.rules), append(c.rules, *op.Rule)
		}
		var shadow byte
		if op.Shadow {
			shadow = 1
		}
		c.runs = appendNumbers(appendShortcutTerms(c.runs, op.Rule), op.Cost, op.Stamp)
		c.runs = append(binary.BigEndian.AppendUint16(c.runs, uint16(rule)), shadow)
		if c.args, c.ops = append(c.args, keys[i]), c.ops+1; op.Rule.Algorithm.KeepsLog {
			c.shifts = append(c.shifts, keys[i]+shiftsSuffix)
		}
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

// appendShortcutTerms appends the limit, or 0 for another algorithm; the interval,
// or 0 if only the long way can open a window; and the end that a window must have, or 0.
func appendShortcutTerms(b []byte, r *algorithm.Rule) []byte {
	switch {
	case r.Algorithm != algorithm.FixedWindow:
		return appendNumbers(b, 0, 0, 0)
	case r.Align != algorithm.AlignNone || r.Ends[0] != 0:
		return appendNumbers(b, r.Limit, 0, r.Ends[1])
	default:
		return appendNumbers(b, r.Limit, r.Interval, 0)
	}
}

func (c *call) spansSlots() bool {
	keys := make([]string, c.ops)
	for i := range keys {
		keys[i], _ = c.args[firstKey+i].(string)
	}
	return spansSlots(keys)
}

// seal completes the arguments.
func (c *call) seal(s *script, now int64, writing func() bool) {
	const headSize, ruleSize = 14, 36
	text := appendNumbers(slices.Grow(c.argument, headSize+ruleSize*len(c.rules)+len(c.runs)), now)
	text = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(text, uint16(c.ops)), uint32(headSize+len(c.runs)+1)) // Lua counts from 1
	text = append(text, c.runs...)
	for i := range c.rules {
		r := &c.rules[i]
		text = binary.BigEndian.AppendUint16(text, uint16(slices.Index(s.algorithms, r.Algorithm)))
		align, ends := r.Align, r.Ends
		if ends[0] != 0 {
			align = algorithm.AlignOther
		} else if align == algorithm.AlignMonth {
			ends = algorithm.MonthEnds(cmp.Or(now, time.Now().UnixMicro()))
		}
		if text = appendNumbers(append(text, byte(align), byte(r.Excess)), r.Limit, r.Interval, r.Capacity, r.MaxLockout); align >= algorithm.AlignMonth {
			text = appendNumbers(text, ends[:]...)
		}
	}
	c.argument, c.writing = text, writing
	c.args = append(append(c.args, c.shifts...), c)
	c.args[firstKey-1] = c.ops + len(c.shifts)
}

// MarshalBinary is how go-redis gets the argument, at the moment that it has a
// connection. Once the requests have stopped waiting it is empty, and the script
// does nothing: they have been counted elsewhere.
func (c *call) MarshalBinary() ([]byte, error) {
	if !c.writing() {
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

func numberAt(text string, at int) int64 {
	return int64(binary.BigEndian.Uint64([]byte(text[at : at+8])))
}

// setReply finds the answers in a reply.
func (c *call) setReply(reply string, err error) {
	if c.reply, c.err = reply, err; err != nil {
		return
	}
	c.answers = slices.Grow(c.answers[:0], c.ops)[:c.ops]
	at := 8
	for i := range c.answers {
		if c.answers[i] = at; at+3 > len(reply) {
			c.err = errForeignReply
			return
		}
		switch reply[at] {
		case formRecord:
			at += recordSize
		case formFailed:
			at += 3 + int(binary.BigEndian.Uint16([]byte(reply[at+1:at+3])))
		default:
			at += longSize
		}
	}
	if at != len(reply) {
		c.err = errForeignReply
	}
}

// read copies one request's answers into its ops. A rejection that asks for a
// penalty sets Outcome.Write.
func (c *call) read(first int, ops []store.Op) error {
	if c.err != nil {
		return classify(c.err)
	}
	now := numberAt(c.reply, 0)
	for i := range ops {
		op, answer := &ops[i], c.reply[c.answers[first+i]:]
		number := func(n int) int64 { return numberAt(answer, 1+8*n) }
		switch op.Now = now; answer[0] {
		case formRecord:
			before := algorithm.State{Record: algorithm.Record{Time: number(0), Count: number(1) - op.Cost}}
			op.Outcome = algorithm.FixedWindow.Step(op.Rule, before, now, op.Cost)
		case formFailed:
			return scriptFailure(answer[3:][:binary.BigEndian.Uint16([]byte(answer[1:3]))])
		default:
			op.Outcome = algorithm.Outcome{
				Result:  algorithm.Result{Allowed: answer[0] == formAllowed, Remaining: number(0), Reset: number(1), Wait: number(2), Stamp: number(3)},
				Write:   answer[0] == formPenalised,
				Expires: number(4),
				Debt:    number(8),
				State:   algorithm.State{Record: algorithm.Record{Time: number(5), Count: number(6), Extra: number(7)}},
			}
		}
	}
	return nil
}
