// Ratelimit shows what a policy file will do, reads or clears live counters, and
// blocks clients or changes their limits.
//
//	ratelimit check limits.yaml
//	ratelimit explain limits.yaml POST /login --ip 203.0.113.7
//	ratelimit status limits.yaml --identity ann
//	ratelimit reset limits.yaml --identity ann
//	ratelimit block limits.yaml --ip 198.51.100.0/24 --for 1h
//	ratelimit replay limits.yaml access.log --html report.html
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"text/tabwriter"
	_ "time/tzdata" // the command may run where there are no zone files

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

type commands struct {
	JSON    bool             `help:"Print the result as JSON."`
	Version kong.VersionFlag `help:"Print the version."`

	Check     checkCommand     `cmd:"" help:"Report every mistake and warning in a policy file. Needs no connection and no secrets."`
	Explain   explainCommand   `cmd:"" help:"Show the rule, the client's address and the policies for one request."`
	Status    statusCommand    `cmd:"" help:"Read a client's live counters, in Redis, PostgreSQL or the file store."`
	Reset     resetCommand     `cmd:"" help:"Clear a client's own counters and bans; a shared one only if it is named."`
	Block     blockCommand     `cmd:"" help:"Answer a client with 429 for a while."`
	Override  overrideCommand  `cmd:"" help:"Give a client another rate under a policy for a while."`
	Grant     grantCommand     `cmd:"" help:"Add units to a client's current window."`
	Overrides overridesCommand `cmd:"" help:"List the blocks, overrides and grants."`
	Top       topCommand       `cmd:"" help:"Show the last hour on all servers: who is rejected, who is banned, and who is heaviest."`
	Lift      liftCommand      `cmd:"" help:"End a client's blocks, overrides and grants."`
	Replay    replayCommand    `cmd:"" help:"Run access logs through the policies, in memory, to see who would be rejected."`
}

// errShown is a failure that the result has already described.
var errShown = errors.New("see above")

func main() {
	logging.Disable() // the store's errors are ours to report
	var cli commands
	chosen := kong.Parse(&cli,
		kong.Name("ratelimit"),
		kong.Description("See what a rate-limiting policy file will do before it reaches customers, and operate it once it has."),
		kong.Vars{"version": version()},
		kong.ShortUsageOnError(),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	out := output{json: cli.JSON}
	err := refuseRepeats(chosen)
	if err == nil {
		err = chosen.Run(out)
	}
	if err == nil {
		return
	}
	if !errors.Is(err, errShown) {
		for line := range strings.Lines(err.Error()) {
			line = strings.TrimPrefix(strings.TrimSpace(line), "ratelimit: ")
			fmt.Fprintln(os.Stderr, "ratelimit:", spell.Printable(line))
		}
		_ = show(out, map[string]string{"error": err.Error()}, func(io.Writer) {}) // only JSON repeats it
	}
	os.Exit(1)
}

// refuseRepeats keeps a flag that takes one value from dropping all but its last.
func refuseRepeats(chosen *kong.Context) error {
	seen := map[*kong.Flag]bool{}
	for _, step := range chosen.Path {
		flag := step.Flag
		if flag == nil || flag.IsCumulative() || flag.IsBool() {
			continue
		}
		if seen[flag] {
			return fmt.Errorf("--%s is given more than once, and takes one value; run the command once for each", flag.Name)
		}
		seen[flag] = true
	}
	return nil
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return "ratelimit " + info.Main.Version
	}
	return "ratelimit (unknown version)"
}

// output is how results go to stdout.
type output struct{ json bool }

// show prints a result as JSON, or else through text, whose tabs become columns.
func show[T any](out output, result T, text func(w io.Writer)) error {
	if out.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	text(w)
	return w.Flush()
}

// row prints one line of a table, in which no cell can act on the terminal.
func row(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = spell.Printable(cell)
	}
	fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// orEmpty makes JSON show a nil slice as [].
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
