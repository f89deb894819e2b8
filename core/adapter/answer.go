package adapter

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/adapter/internal/wording"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// This file has what a client may be told, for a transport that puts it into a form of its own.

// HasQuotas reports whether AddQuotas can have anything to add.
func (p *Pass) HasQuotas() bool { return header.HasQuotas(p.result()) }

// AddQuotas adds the quota fields of a stage that has admitted the request to those of the earlier stages.
func (p *Pass) AddQuotas(fields http.Header) { header.Admit(fields, p.result()) }

// Rejection is a decision that does not allow, without anything that is hidden.
type Rejection struct {
	// Detail is for people.
	Detail string
	// Violated has the names of the policies that have rejected.
	Violated []string
	// RetryAfter is zero if no wait is known. NeverFits says that none would help.
	RetryAfter time.Duration
	NeverFits  bool
}

// Reject describes a decision, and replaces the quota fields of the request's stages so far by
// the rejection's. ctx is the request's.
func Reject(ctx context.Context, d core.Decision, fields http.Header) Rejection {
	AddEarlier(ctx, &d)
	result := opaque.Result(&d)
	header.Reject(fields, result, d.RetryAfter, false)
	fields.Del("Cache-Control")

	r := Rejection{Detail: string(wording.AppendDetail(nil, &d)), RetryAfter: d.RetryAfter, NeverFits: result.NeverFits()}
	if d.Outcome != core.Rejected || result.Blocked() {
		return r
	}
	for i := range result.Len() {
		if ch := result.At(i); wording.Names(ch) {
			r.Violated = append(r.Violated, ch.Name())
		}
	}
	return r
}
