package pgstore

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSpaceAroundAURLIsIgnored(t *testing.T) {
	for _, url := range []string{
		" postgres://app@db.example/app?sslmode=disable",
		"postgresql://app@db.example/app\r\n",
		"\thost = db.example dbname=app\n",
	} {
		cfg, err := poolConfig(url)
		require.NoError(t, err, url)
		assert.Equal(t, "db.example", cfg.ConnConfig.Host, url)
		assert.Equal(t, "app", cfg.ConnConfig.Database, url)
	}
}

func TestAURLDoesNotSizeThePool(t *testing.T) {
	cfg, err := poolConfig("postgres://db.example/app?pool_min_conns=10&pool_min_idle_conns=10&pool_max_conns=50")
	require.NoError(t, err)
	assert.Zero(t, cfg.MinConns)
	assert.Zero(t, cfg.MinIdleConns)
	assert.EqualValues(t, poolSize, cfg.MaxConns)
}
