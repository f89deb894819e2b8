package admin

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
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
	if err := readTarget(&o, req.form.Get("client")); err != nil {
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

// readTarget reads a form's client: "ip=...", "identity=..." or "attr=...".
func readTarget(o *api.Override, text string) (err error) {
	switch by, value, _ := strings.Cut(text, "="); by {
	case "ip":
		o.IP, err = clientip.ParseRange(value)
	case "identity":
		o.Identity = value
	case "attr":
		o.Attr = value
	case "":
	default:
		err = fmt.Errorf("%.80q is not a client; write ip=198.51.100.7, identity=ann or attr=org=acme", by)
	}
	return err
}

// writeTarget is the reverse of readTarget.
func writeTarget(o *api.Override) string {
	switch {
	case o.IP.IsValid():
		return "ip=" + o.IP.String()
	case o.Identity != "":
		return "identity=" + o.Identity
	default:
		return "attr=" + o.Attr
	}
}
