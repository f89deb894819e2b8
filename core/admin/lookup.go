package admin

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// lookup is a client as the operator has typed it.
type lookup struct{ IP, Identity, Attr, Plan, Anchor string }

func lookupOf(query url.Values) lookup {
	return lookup{
		IP:       strings.TrimSpace(query.Get("ip")),
		Identity: query.Get("identity"),
		Attr:     query.Get("attr"),
		Plan:     strings.TrimSpace(query.Get("plan")),
		Anchor:   strings.TrimSpace(query.Get("anchor")),
	}
}

// Given reports whether it names a client.
func (l lookup) Given() bool { return l.IP+l.Identity+l.Attr != "" }

func (l lookup) query() url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"ip": l.IP, "identity": l.Identity, "attr": l.Attr, "plan": l.Plan, "anchor": l.Anchor} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

// Link returns the address of the client's page, relative to any other.
func (l lookup) Link() string { return "?" + l.query().Encode() }

// client returns a request that the client could have sent.
func (l lookup) client(ctx context.Context, set *rules.Set) (req *decide.Request, err error) {
	req = &decide.Request{Context: ctx, Rules: set, Endpoint: rules.NoEndpoint}
	req.Identified = true
	req.Identity.ID = l.Identity
	req.Identity.Plan = l.Plan
	if l.Attr != "" {
		name, value, found := strings.Cut(l.Attr, "=")
		if !found {
			return nil, fmt.Errorf("%.80q is not an attribute; write it as in org=acme", l.Attr)
		}
		req.Identity.Attrs = map[string]string{name: value}
	}
	if l.IP != "" {
		r, err := clientip.ParseRange(l.IP)
		if err != nil {
			return nil, err
		}
		hasOneCounter := r.IsSingleIP() || r.Addr().Is6() && r.Bits() >= set.IPv6Prefix
		if hasOneCounter {
			req.Addr = clientip.Unembed(r.Addr())
		}
	}
	if l.Anchor != "" {
		req.Identity.Anchor, err = period.ParseAnchor(l.Anchor)
	}
	return req, err
}
