package released

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

// snapshot is what a release left in the file store and in Redis.
type snapshot struct {
	Files   map[string][]byte
	Strings map[string][]byte
	Lists   map[string][][]byte
}

// stores are the two stores that outlast an upgrade.
type stores struct {
	files  kvstore.Store
	redis  redisstore.Store
	client *redis.Client
}

func emptyStores(t *testing.T) stores {
	addr := e2e.Redis(t).Addr
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return stores{
		files:  kvstore.Store{Dir: t.TempDir()},
		redis:  redisstore.Store{URL: "redis://" + addr, Timeout: 20 * time.Second},
		client: client,
	}
}

func (s stores) both() map[string]store.Store {
	return map[string]store.Store{"file": s.files, "redis": s.redis}
}

// restore returns stores that hold a recorded snapshot.
func restore(t *testing.T, path string) stores {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var old snapshot
	require.NoError(t, json.Unmarshal(data, &old))

	s := emptyStores(t)
	for name, value := range old.Files {
		require.NoError(t, os.WriteFile(filepath.Join(s.files.Dir, name), value, 0o600))
	}
	for key, value := range old.Strings {
		require.NoError(t, s.client.Set(t.Context(), key, value, time.Hour).Err())
	}
	for key, records := range old.Lists {
		for _, value := range records {
			require.NoError(t, s.client.RPush(t.Context(), key, value).Err())
		}
	}
	return s
}

// record writes a snapshot of the stores.
func (s stores) record(t *testing.T, path string) {
	now := snapshot{map[string][]byte{}, map[string][]byte{}, map[string][][]byte{}}
	names, err := filepath.Glob(filepath.Join(s.files.Dir, "ratelimit-v*"))
	require.NoError(t, err)
	for _, name := range names {
		now.Files[filepath.Base(name)], err = os.ReadFile(name)
		require.NoError(t, err)
	}
	for _, key := range s.client.Keys(t.Context(), "*").Val() {
		if value, err := s.client.Get(t.Context(), key).Bytes(); err == nil {
			now.Strings[key] = value
		}
		for _, value := range s.client.LRange(t.Context(), key, 0, -1).Val() {
			now.Lists[key] = append(now.Lists[key], []byte(value))
		}
	}
	data, err := json.MarshalIndent(now, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, append(data, '\n'), 0o600))
}
