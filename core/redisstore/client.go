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
	Single   Mode = "single"
	Sentinel Mode = "sentinel"
	Cluster  Mode = "cluster"
)

func (s Store) mode() Mode { return Mode(strings.ToLower(string(cmp.Or(s.Mode, Single)))) }

// connector checks the URL, and returns what makes the store's own client. Its
// errors quote none of the URL, which may hold a password.
func (s Store) connector() (func() redis.UniversalClient, error) {
	const encode = ", and percent-encode special characters in the password"
	// The lane enforces the timeout. These only free a connection that it gave up.
	patience := s.timeout() + 2*time.Second
	tune := func(dial, read, write *time.Duration, dials, protocol *int) {
		*protocol = cmp.Or(*protocol, 2) // with 3, go-redis polls for push messages around each call
		*dial, *read, *write, *dials = cmp.Or(*dial, patience), cmp.Or(*read, patience), cmp.Or(*write, patience), 1
	}
	switch s.mode() {
	case Single:
		o, err := redis.ParseURL(s.URL)
		if err != nil {
			return nil, errors.New("the URL cannot be read; write it as redis://user:password@host:6379/0, or rediss:// for TLS" + encode)
		}
		tune(&o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.DialerRetries, &o.Protocol)
		return func() redis.UniversalClient { return redis.NewClient(o) }, nil
	case Sentinel:
		o, err := redis.ParseFailoverURL(s.URL)
		if err != nil || o.MasterName == "" {
			return nil, errors.New("the URL cannot be read; write it as redis://sentinel1:26379?master_name=name&addr=sentinel2:26379&password=password" + encode)
		}
		tune(&o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.DialerRetries, &o.Protocol)
		return func() redis.UniversalClient { return redis.NewFailoverClient(o) }, nil
	case Cluster:
		o, err := redis.ParseClusterURL(s.URL)
		if err != nil {
			return nil, errors.New("the URL cannot be read; write it as redis://user:password@node1:6379?addr=node2:6379" + encode)
		}
		tune(&o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.DialerRetries, &o.Protocol)
		return func() redis.UniversalClient { return redis.NewClusterClient(o) }, nil
	default:
		return nil, fmt.Errorf("unknown mode %.80q; use single, sentinel or cluster", s.Mode)
	}
}
