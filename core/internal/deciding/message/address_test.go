package message

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheFirstByteRulesOutNoNearbyPeer(t *testing.T) {
	for _, peer := range []string{"10.0.0.1", "100.64.0.1", "127.0.0.1", "169.254.0.1", "172.16.0.1", "192.168.0.1", "::1", "fd00::1", "fe80::1"} {
		assert.True(t, isNearby(netip.MustParseAddr(peer)), peer)
	}
	for _, peer := range []string{"11.0.0.1", "100.0.0.1", "172.32.0.1", "192.0.2.1", "2001:db8::1"} {
		assert.False(t, isNearby(netip.MustParseAddr(peer)), peer)
	}
}
