package adapter

import (
	"context"
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// briefState stands in for a request's state in a service with one middleware.
//
// On Gin and Echo a request can come to that middleware twice, and must be charged once.
// Few do, and a whole state would slow the others down by a fifth. So this notes only
// who admitted the request and which policy was charged, and makes a state if asked.
type briefState struct {
	context.Context
	stage    *Stage
	exchange Exchange
	rules    *rules.Set
	// charged is nil if no policy was.
	charged *rules.Tier

	// request is the copy that carries this context. Here it needs no allocation of its own.
	request http.Request

	mu    sync.Mutex
	left  bool
	whole *state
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
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.whole != nil {
		return b.whole
	}
	b.whole = &state{
		outer:   stateIn(b.Context),
		engine:  b.stage.engine,
		rules:   b.rules,
		message: b.message(),
		visits:  []visit{{stage: b.stage, exchange: b.exchange, left: b.left}},
	}
	if b.charged != nil {
		b.whole.checks = []decide.Check{{Tier: b.charged}}
	}
	return b.whole
}

// leave notes that the middleware has returned.
func (b *briefState) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left = true
	if b.whole != nil {
		b.whole.leave(0)
	}
}
