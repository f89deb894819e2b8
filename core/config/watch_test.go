package config_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func watch(t *testing.T, path string, edit func(*core.Config)) (*core.Engine, *testlog.Log) {
	t.Parallel()
	cfg, err := config.Load(path)
	require.NoError(t, err)
	log := &testlog.Log{}
	cfg.Logger = log.Logger()
	edit(&cfg)
	engine, err := core.New(cfg)
	require.NoError(t, err)
	stop, err := config.Watch(engine, path)
	require.NoError(t, err)
	t.Cleanup(stop)
	return engine, log
}

func awaitLog(t *testing.T, log *testlog.Log, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return log.Count(text) > 0 }, 10*time.Second, 10*time.Millisecond, text)
}

func take(t *testing.T, engine *core.Engine, id string) (q core.Quota) {
	d, err := engine.Take(t.Context(), core.Subject{Identity: core.Identity{ID: id}}, "p")
	require.NoError(t, err)
	for q = range d.Quotas() {
		break
	}
	return q
}

func TestWatchFollowsARenameAndKeepsCountersAndFunctions(t *testing.T) {
	path := write(t, "policies: {p: {rate: 2/hour, key: identity}}")
	engine, log := watch(t, path, func(cfg *core.Config) {
		p := cfg.Policies["p"]
		p.KeyFunc = func(core.Request) (string, error) { return "everyone", nil }
		cfg.Policies["p"] = p
	})
	take(t, engine, "ann")
	require.NoError(t, os.Rename(write(t, "policies: {p: {rate: 5/hour, key: identity}}"), path))
	awaitLog(t, log, "reloaded")
	assert.EqualValues(t, 3, take(t, engine, "bob").Remaining)
}

func TestWatchFollowsAConfigMapSwap(t *testing.T) {
	dir := t.TempDir()
	publish := func(text string) {
		require.NoError(t, os.Symlink(filepath.Dir(write(t, text)), filepath.Join(dir, "..data_tmp")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	publish("policies: {p: 2/hour}")
	require.NoError(t, os.Symlink("..data/limits.yaml", filepath.Join(dir, "limits.yaml")))
	engine, log := watch(t, filepath.Join(dir, "limits.yaml"), func(*core.Config) {})
	publish("{policies: {p: 5/hour}, store: {type: memory, maxKeys: 9}}")
	awaitLog(t, log, "reloaded")
	assert.EqualValues(t, 5, take(t, engine, "ann").Limit)
	assert.Equal(t, 1, log.Count("cannot change while running"))
}

func TestWatchKeepsTheOldPoliciesOnABadFile(t *testing.T) {
	path := write(t, "policies: {p: 2/hour}")
	engine, log := watch(t, path, func(*core.Config) {})
	require.NoError(t, os.WriteFile(path, []byte("policies: {p: 2/hr0}"), 0o600))
	awaitLog(t, log, "not an interval")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	awaitLog(t, log, "limits nothing")
	require.NoError(t, os.Remove(path))
	awaitLog(t, log, "no such file")
	assert.EqualValues(t, 2, take(t, engine, "ann").Limit)
	assert.Equal(t, 3, log.Count("old policies stay"))
}
