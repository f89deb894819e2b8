package redisstore

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

// The script replies with one string: the time in 8 bytes, and then an answer for
// each op. An answer's first byte tells its form.
const (
	// formRecord is the shortcut's answer: the record that it wrote.
	formRecord = 1
	// The long way answers with eleven numbers of 8 bytes: remaining, reset, wait, stamp,
	// expires, the state's three, debt, own and lapsed.
	formRejected  = 2
	formAllowed   = 3
	formPenalised = 4
	// formFailed is followed by a length in 2 bytes, and a message.
	formFailed = 5

	timeSize       = 8
	recordSize     = 1 + 3*8
	longSize       = 1 + 11*8
	failedHeadSize = 1 + 2
)

// setReply finds the answers in a reply.
func (c *call) setReply(reply string, err error) {
	c.reply = reply
	c.err = err
	if err != nil {
		return
	}
	c.answers = slices.Grow(c.answers[:0], c.ops)
	at := timeSize
	for len(c.answers) < c.ops && at+failedHeadSize <= len(reply) {
		c.answers = append(c.answers, at)
		at += sizeOf(reply[at:])
	}
	if len(c.answers) < c.ops || at != len(reply) {
		c.err = errForeignReply
	}
}

// sizeOf returns the length of the answer that text starts with.
func sizeOf(text string) int {
	switch text[0] {
	case formRecord:
		return recordSize
	case formFailed:
		return failedHeadSize + int(binary.BigEndian.Uint16([]byte(text[1:failedHeadSize])))
	default:
		return longSize
	}
}

// read copies one request's answers into its ops. A rejection that asks for a
// penalty sets Outcome.Write.
func (c *call) read(first int, ops []store.Op) error {
	if c.err != nil {
		return c.failure()
	}
	now := numberAt(c.reply, 0)
	for i := range ops {
		op := &ops[i]
		op.Now = now
		answer := c.reply[c.answers[first+i]:]
		switch answer[0] {
		case formRecord:
			op.Outcome = shortcutOutcome(answer, op)
		case formFailed:
			return guard.NotRun(scriptFailure(answer[failedHeadSize:sizeOf(answer)], ops))
		default:
			op.Outcome = longOutcome(answer)
		}
	}
	return nil
}

// failure explains a call that has no answers. It may have run only if it went out,
// and then the connection failed.
func (c *call) failure() error {
	_, refused := errors.AsType[redis.Error](c.err)
	if refused || !c.written || errors.Is(c.err, errRegroup) {
		return guard.NotRun(classify(c.err))
	}
	return classify(c.err)
}

// shortcutOutcome repeats in Go the step that led to the record.
func shortcutOutcome(answer string, op *store.Op) algorithm.Outcome {
	before := algorithm.Record{Time: numberAt(answer, 1), Count: numberAt(answer, 9) - op.Cost}
	return algorithm.FixedWindow.Step(op.Rule, algorithm.State{Record: before}, op.Now, op.Cost)
}

func longOutcome(answer string) (out algorithm.Outcome) {
	number := func(n int) int64 { return numberAt(answer, 1+8*n) }
	out.Allowed = answer[0] == formAllowed
	out.Write = answer[0] == formPenalised
	out.Remaining = number(0)
	out.Reset = number(1)
	out.Wait = number(2)
	out.Stamp = number(3)
	out.Expires = number(4)
	out.State.Record = algorithm.Record{Time: number(5), Count: number(6), Extra: number(7)}
	out.Debt = number(8)
	out.Own = number(9)
	out.Lapsed = number(10)
	return out
}

func numberAt(text string, at int) int64 {
	return int64(binary.BigEndian.Uint64([]byte(text[at : at+8])))
}
