package overrides

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/store"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

// manual is a table on a file that polls only when the test says so.
type manual struct {
	*Table
	t    *testing.T
	lost int
}

func openManual(t *testing.T, dir string) *manual {
	counters, err := kvstore.Store{Dir: dir}.Open(store.Env{Now: noon.UnixMicro, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	stored, _ := counters.(store.OverrideLog)
	m := &manual{t: t}
	m.Table = NewTable(stored, noon.UnixMicro, Observer{
		Failed: func(err error, _ int, _ bool) { t.Error(err) },
		Lost:   func(n int) { m.lost += n },
	})
	m.start.Do(func() {})
	t.Cleanup(func() { assert.NoError(t, counters.Close()) })
	return m
}

func (m *manual) blocked() (identities []string) {
	m.poll(0)
	for _, o := range m.all() {
		identities = append(identities, o.Identity)
	}
	return identities
}

func blockOf(identity string) api.Override {
	return api.Override{Kind: Block, Identity: identity, Since: noon, Until: noon.Add(time.Hour)}
}

func liftOf(identity string) api.Override { return Lifted(new(blockOf(identity))) }

func logIn(dir string) string { return filepath.Join(dir, "ratelimit-v1-overrides") }

func TestAFileFromABackupThatHasGrownAgain(t *testing.T) {
	dir := t.TempDir()
	m := openManual(t, dir)
	change(t, m.Table, blockOf("ann"))
	backup, err := os.ReadFile(logIn(dir))
	require.NoError(t, err)
	change(t, m.Table, blockOf("bob"))
	require.Len(t, m.blocked(), 2)

	require.NoError(t, os.WriteFile(logIn(dir), backup, 0o600))
	change(t, openManual(t, dir).Table, blockOf("eve"))
	assert.ElementsMatch(t, []string{"ann", "bob", "eve"}, m.blocked())
	assert.ElementsMatch(t, []string{"ann", "bob", "eve"}, openManual(t, dir).blocked())
	assert.Equal(t, 1, m.lost)
}

func TestACompactionIsNoLoss(t *testing.T) {
	dir := t.TempDir()
	writer, behind := openManual(t, dir), openManual(t, dir)
	change(t, writer.Table, blockOf("ann"), blockOf("bob"))
	require.Len(t, behind.blocked(), 2)

	change(t, writer.Table, liftOf("ann"))
	var many []api.Override
	for range 2 * slack {
		many = append(many, blockOf("bob"))
	}
	change(t, writer.Table, many...)
	require.Less(t, writer.end-writer.first, int64(10))

	assert.Equal(t, []string{"bob"}, behind.blocked())
	assert.Zero(t, behind.lost)
	assert.Equal(t, []string{"bob"}, openManual(t, dir).blocked())
}

func TestAnOperatorsChangeStandsWhateverItsTime(t *testing.T) {
	dir := t.TempDir()
	m := openManual(t, dir)
	change(t, m.Table, blockOf("ann"))
	change(t, m.Table, liftOf("ann"))
	change(t, m.Table, blockOf("ann")) // with the same Since as the one that was lifted
	require.NoError(t, os.Remove(logIn(dir)))
	assert.Equal(t, []string{"ann"}, m.blocked())
	assert.Equal(t, []string{"ann"}, openManual(t, dir).blocked())
}

// These lines are a stored format.
func TestTheLinesThatAreWrittenBack(t *testing.T) {
	dir := t.TempDir()
	m := openManual(t, dir)
	change(t, m.Table, blockOf("ann"), blockOf("bob"), liftOf("bob"))
	require.NoError(t, os.Remove(logIn(dir)))
	m.poll(0)

	text, err := os.ReadFile(logIn(dir))
	require.NoError(t, err)
	var lines []string
	for line := range strings.Lines(string(text)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), " ")
		lines = append(lines, line)
	}
	assert.ElementsMatch(t, []string{
		`{"kind":"block","identity":"ann","since":"2030-01-01T12:00:00Z","until":"2030-01-01T13:00:00Z","restored":true}`,
		`{"kind":"block","identity":"bob","since":"2030-01-01T12:00:00Z","until":"0001-01-01T00:00:00Z","restored":true,"endedUntil":"2030-01-01T13:00:00Z"}`,
	}, lines)
}
