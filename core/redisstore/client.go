package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Mode is how Redis is deployed.
type Mode string

// The values of mode.
const (
	Single   Mode = "single" // one server, or a cluster behind one endpoint
	Sentinel Mode = "sentinel"
	Cluster  Mode = "cluster"
)

const (
	// resp2 spares go-redis from polling for push messages around each call.
	resp2 = 2
	// poolSize has a connection for each of a batcher's workers.
	poolSize = 32
)

func (s Store) mode() Mode { return Mode(strings.ToLower(string(cmp.Or(s.Mode, Single)))) }

// connector checks the URL, and returns what makes the store's own client.
func (s Store) connector() (func() redis.UniversalClient, error) {
	// The batcher enforces the timeout. This only frees a connection that it gave up.
	patience := 4*s.timeout() + 5*time.Second
	// go-redis has three types of options, with the same fields.
	tune := func(dial, read, write *time.Duration, dials, protocol, pool *int, anonymous *bool) {
		*dial = cmp.Or(*dial, patience)
		*read = cmp.Or(*read, patience)
		*write = cmp.Or(*write, patience)
		*dials = 1
		*protocol = resp2
		*pool = cmp.Or(*pool, poolSize)
		*anonymous = true // naming the library would cost each connection a round trip
	}
	switch s.mode() {
	case Single:
		o, err := readURL(s.URL, redis.ParseURL, "redis://user:password@host:6379/0, or rediss:// for TLS")
		if err != nil {
			return nil, err
		}
		tune(&o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.DialerRetries, &o.Protocol, &o.PoolSize, &o.DisableIdentity)
		o.Dialer = tlsDialer(o.TLSConfig, o.DialTimeout)
		return func() redis.UniversalClient { return redis.NewClient(o) }, nil
	case Sentinel:
		o, err := readURL(s.URL, redis.ParseFailoverURL, "redis://sentinel1:26379?master_name=name&addr=sentinel2:26379&password=password")
		switch {
		case err != nil:
			return nil, err
		case o.MasterName == "":
			return nil, errors.New("the URL names no primary; add ?master_name=name")
		case o.RouteByLatency || o.RouteRandomly || o.ReplicaOnly:
			return nil, errors.New("counters have to be on the primary; remove route_by_latency, route_randomly and replica_only from the URL")
		}
		tune(&o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.DialerRetries, &o.Protocol, &o.PoolSize, &o.DisableIdentity)
		o.Dialer = tlsDialer(o.TLSConfig, o.DialTimeout)
		return func() redis.UniversalClient { return redis.NewFailoverClient(o) }, nil
	case Cluster:
		o, err := readURL(s.URL, redis.ParseClusterURL, "redis://user:password@node1:6379?addr=node2:6379")
		if err != nil {
			return nil, err
		}
		tune(&o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.DialerRetries, &o.Protocol, &o.PoolSize, &o.DisableIdentity)
		o.Dialer = tlsDialer(o.TLSConfig, o.DialTimeout)
		// A URL may be shared with a cache that reads from replicas. On such a connection, a
		// demoted primary would refuse the script's writes, where it should redirect the script.
		o.ReadOnly = false
		o.RouteByLatency = false
		o.RouteRandomly = false
		return func() redis.UniversalClient { return newClusterClient(o, s.timeout()) }, nil
	default:
		return nil, fmt.Errorf("unknown mode %.80q; use single, sentinel or cluster", s.Mode)
	}
}

// readURL quotes nothing in its errors that may be part of a password.
func readURL[Options any](text string, parse func(string) (*Options, error), example string) (*Options, error) {
	options, err := parse(text)
	if err == nil {
		return options, nil
	}
	base, query, _ := strings.Cut(text, "?")
	if _, baseErr := parse(base); baseErr != nil || strings.Contains(query, "@") {
		return nil, fmt.Errorf("the URL cannot be read; write it as %s, and percent-encode special characters in the password", example)
	}
	for option := range strings.SplitSeq(query, "&") {
		// What has no value may be the rest of a password with a & in it.
		if name, _, hasValue := strings.Cut(option, "="); hasValue && name != "password" {
			if _, err := parse(base + "?" + option); err != nil {
				return nil, fmt.Errorf("the URL's option %.40q is unknown or has a bad value; correct or remove it", name)
			}
		}
	}
	return nil, errors.New("an option of the URL cannot be read; write each as name=value, and percent-encode special characters in a password")
}
