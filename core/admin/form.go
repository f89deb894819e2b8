package admin

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

func (req *request) field(name string) string { return strings.TrimSpace(req.form.Get(name)) }

// override reads the form.
func (req *request) override() (o api.Override, err error) {
	o = api.Override{
		Kind:   req.field("kind"),
		Policy: req.form.Get("policy"),
		Rate:   req.field("rate"),
		ID:     req.field("id"),
		Plan:   req.lookup.Plan,
		Reason: req.field("reason"),
		By:     req.who,
	}
	if err := readTargets(&o, req.form["client"]); err != nil {
		return o, err
	}
	if text := req.field("for"); text != "" {
		if o.For, err = rate.ParseInterval(text); err != nil {
			return o, err
		}
	}
	if text := req.field("units"); text != "" {
		if o.Units, err = strconv.ParseInt(text, 10, 64); err != nil {
			return o, fmt.Errorf("%.80q is not a number of units; write a whole one, as in 500", text)
		}
	}
	if req.lookup.Anchor != "" {
		o.Anchor, err = period.ParseAnchor(req.lookup.Anchor)
	}
	return o, err
}

// readTargets reads a form's clients, of which only attributes can be several.
func readTargets(o *api.Override, clients []string) (err error) {
	var attrs []string
	for _, text := range clients {
		switch by, value, _ := strings.Cut(text, "="); {
		case by == "attr":
			attrs = append(attrs, value)
		case by == "attrs": // several in one field of the page's
			query, _ := url.ParseQuery(value) // what it cannot read names nobody, which is refused
			attrs = append(attrs, query["attr"]...)
		case len(clients) > 1:
			return errors.New("more than one client was named; give one address, one identity, or attributes")
		case by == "ip":
			o.IP, err = clientip.ParseRange(value)
		case by == "identity":
			o.Identity = spell.Typed(value)
		case by != "":
			err = fmt.Errorf("%.80q is not a client; write ip=198.51.100.7, identity=ann or attr=org=acme", by)
		}
	}
	if err == nil {
		o.Attrs, err = overrides.ParseAttrs(attrs)
	}
	return err
}

// writeTarget is the reverse of readTargets.
func writeTarget(o *api.Override) string {
	switch {
	case o.IP.IsValid():
		return "ip=" + o.IP.String()
	case o.Identity != "":
		return "identity=" + spell.AsTyped(o.Identity)
	default:
		return "attrs=" + url.Values{"attr": overrides.TypedAttrs(overrides.AttrsOf(o))}.Encode()
	}
}
