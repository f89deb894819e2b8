package replay

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
)

// From one unreadable line in this many, the figures are in doubt.
const manyUnreadable = 20

// doubts counts the requests that the log shows only in part.
type doubts struct{ proxies, untrusted, named, zoneless int }

func (d *doubts) add(e *accesslog.Entry, client netip.Addr, proxies *clientip.Ranges) {
	switch {
	case e.Named:
		d.named++
	case proxies.Contains(client):
		d.proxies++
	case e.Forwarded != "" && (client.IsPrivate() || client.IsLoopback()):
		d.untrusted++
	}
	if e.Zoneless {
		d.zoneless++
	}
}

// notes returns what a reader has to know before the figures, the gravest first.
func (d *doubts) notes(requests int, summary *accesslog.Summary) []string {
	notes := []string{}
	if lines := requests + summary.Unreadable; summary.Unreadable*manyUnreadable >= lines {
		byLines := func(a, b string) int { return summary.Reasons[a] - summary.Reasons[b] }
		reason := slices.MaxFunc(slices.Sorted(maps.Keys(summary.Reasons)), byLines)
		notes = append(notes, fmt.Sprintf("%d of %d lines are unreadable and left out of all figures, most often as %s.", summary.Unreadable, lines, reason))
	}
	const proxyFix = "so those behind it count as one and the rejections are too many; log X-Forwarded-For."
	if d.proxies == requests {
		notes = append(notes, "Every client is a trusted proxy, "+proxyFix)
	} else if d.proxies > 0 {
		notes = append(notes, fmt.Sprintf("In %d of %d requests the client is a trusted proxy, %s", d.proxies, requests, proxyFix))
	}
	if d.untrusted > 0 {
		notes = append(notes, fmt.Sprintf("%d of %d requests were forwarded by a private address that is not in trustedProxies, and count as its own.", d.untrusted, requests))
	}
	if d.named > 0 {
		notes = append(notes, fmt.Sprintf("%d of %d requests name a host and no address; each name counts as a client in a network of its own.", d.named, requests))
	}
	if d.zoneless > 0 {
		notes = append(notes, "The log's times have no zone, and are read as UTC.")
	}
	return notes
}

// addressFor makes one up for a host's name, in a range that is not assigned.
func addressFor(host string) netip.Addr {
	sum := sha256.Sum256([]byte(strings.ToLower(host)))
	sum[0] = 0xf0
	return netip.AddrFrom16([16]byte(sum[:16]))
}
