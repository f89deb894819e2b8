package adapter

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// briefState is the state of a request that needs one only in case it comes to its one
// middleware again, as it can on Gin and Echo. Few do, and a whole state would slow the
// others down by a fifth. So this has just who admitted it and which policy was charged,
// and makes the state from that if anybody asks.
type briefState struct {
	context.Context
	stage    *Stage
	exchange Exchange
	rules    *rules.Set
	// charged is nil if no policy was.
	charged *rules.Tier

	// request is the copy that carries this context. Here it needs no allocation of its own.
	request http.Request

	returned atomic.Bool
	whole    atomic.Pointer[state]
}

// fitsBriefState reports whether a briefState can say all that a pass has done.
func (p *Pass) fitsBriefState() bool {
	chargedLittle := p.result().Len() <= 1 && p.result().Receipt == nil
	return p.stage.kind == beforeAuth && chargedLittle && p.req.Message.HTTP() != nil
}

func newBriefState(p *Pass) *briefState {
	b := &briefState{Context: p.req.Context, stage: p.stage, exchange: p.exchange, rules: p.req.Rules}
	if p.result().Len() > 0 {
		b.charged = p.result().At(0).Tier
	}
	b.request = *p.req.Message.HTTP().WithContext(b)
	return b
}

func (b *briefState) message() api.Message { return httpmessage.Of(&b.request) }

// Value implements context.Context.
func (b *briefState) Value(key any) any {
	if key == (stateKey{}) {
		return b.state()
	}
	return b.Context.Value(key)
}

func (b *briefState) state() *state {
	if whole := b.whole.Load(); whole != nil {
		return whole
	}
	whole := &state{
		outer:    stateIn(b.Context),
		engine:   b.stage.engine,
		rules:    b.rules,
		message:  b.message(),
		returned: &b.returned,
		visits:   []visit{{stage: b.stage, exchange: b.exchange}},
	}
	if b.charged != nil {
		whole.checks = []decide.Check{{Tier: b.charged}}
	}
	b.whole.CompareAndSwap(nil, whole) // of two at once, both go on with the first's
	return b.whole.Load()
}
