package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

type replayCommand struct {
	policyFile
	Logs    []string `arg:"" optional:"" name:"log" default:"-" help:"Access logs of nginx, Apache, Caddy, Traefik, Gin or Echo, plain or gzipped, in any order. Default: - for stdin."`
	Plan    string   `help:"The plan of every user."`
	Clients int      `default:"10" placeholder:"N" help:"How many of the affected clients to name. Default: 10."`
	HTML    string   `name:"html" placeholder:"FILE" help:"Also write the report, with charts, as one page."`

	LogFormat string            `group:"Other formats" placeholder:"TEXT" help:"The log's format, as nginx's log_format has it. $$line stands for a line behind a prefix."`
	Fields    map[string]string `group:"Other formats" mapsep:"," placeholder:"FIELD=NAME,..." help:"A JSON log's names for time, ip, forwarded, user, request or method and uri, query and status."`
}

func (c *replayCommand) Run(out output) error {
	cfg, err := c.load(config.WithoutStore())
	if err != nil {
		return err
	}
	format, err := accesslog.NewFormat(c.LogFormat, c.Fields)
	if err != nil {
		return err
	}
	sources, size, err := c.openLogs()
	if err != nil {
		return err
	}
	bar := newProgressBar(size)
	for i := range sources {
		sources[i].Reader = io.TeeReader(sources[i].Reader, progress{bar})
	}
	report, err := replay.Run(cfg, c.Plan, sources, format)
	_ = bar.Finish() // it only clears a line
	if err != nil {
		return err
	}
	report.KeepClients(c.Clients)
	if err := show(out, report, func(w io.Writer) { printReport(w, report) }); err != nil || c.HTML == "" {
		return err
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(c.HTML, page.Bytes(), 0o600) // it names clients
}

func newProgressBar(size int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionShowBytes(true),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionClearOnFinish())
}

// progress ignores the bar's complaint about a log that grows while it is read.
type progress struct{ bar *progressbar.ProgressBar }

func (p progress) Write(b []byte) (int, error) {
	_ = p.bar.Add(len(b))
	return len(b), nil
}

// openLogs returns the logs and their size, or -1 if one is a pipe. They stay
// open until the process ends.
func (c *replayCommand) openLogs() (sources []accesslog.Source, size int64, err error) {
	page, _ := os.Stat(c.HTML)
	if policies, _ := os.Stat(c.File); os.SameFile(page, policies) {
		return nil, 0, fmt.Errorf("--html would overwrite %s; name another file", c.File)
	}
	for _, name := range c.Logs {
		file := os.Stdin
		if name != "-" {
			if file, err = os.Open(name); err != nil {
				return nil, 0, err
			}
		}
		info, err := file.Stat()
		switch {
		case err != nil:
			return nil, 0, err
		case os.SameFile(page, info):
			return nil, 0, fmt.Errorf("--html would overwrite %s; name another file", name)
		case term.IsTerminal(int(file.Fd())):
			return nil, 0, fmt.Errorf("no log was given; name one, or pipe it in. The formats are %s", accesslog.Formats)
		case size >= 0 && info.Size() > 0:
			size += info.Size()
		default:
			size = -1
		}
		sources = append(sources, accesslog.Source{Name: file.Name(), Reader: file})
	}
	return sources, size, nil
}

func printReport(w io.Writer, r *replay.Report) {
	for _, note := range r.Notes {
		row(w, "Note: "+note)
	}
	fmt.Fprintf(w, "%d requests, from %s to %s UTC\n", r.Requests, r.From.Format(time.DateTime), r.To.Format(time.DateTime))
	fmt.Fprintf(w, "%d rejected (%s); the log itself has %d with status 429\n", r.Rejected, r.Share(), r.Logged429)
	if first := r.FirstUnreadable; first != nil {
		fmt.Fprintf(w, "%d unreadable; the first is %s:%d: %s\n", r.Unreadable, first.File, first.Line, first.Text)
	}
	for _, reason := range slices.Sorted(maps.Keys(r.Reasons)) {
		fmt.Fprintf(w, "  %d, as %s\n", r.Reasons[reason], reason)
	}
	fmt.Fprintln(w, "\nPOLICY\tRATE\tREQUESTS\tREJECTED\tCLIENTS\tPEAK PER CLIENT: MEDIAN\tP99\tMAX")
	for _, p := range r.Policies {
		if p.Shadow {
			p.Name += " (shadow)"
		}
		fmt.Fprintf(w, "%s\t%d/%s\t%d\t%d\t%d\t%d\t%d\t%d\n", p.Name, p.Limit, p.Interval, p.Requests, p.Rejected, p.Clients, p.Peak.Median, p.Peak.P99, p.Peak.Max)
		for _, route := range p.Routes {
			fmt.Fprintf(w, "  %s\t\t%d\t%d\t\t\t\t\n", spell.Printable(route.Name), route.Requests, route.Rejected)
		}
	}
	for _, p := range r.Policies {
		if p.Bans > 0 {
			fmt.Fprintf(w, "Bans under %s: %d, which rejected %d more requests.\n", p.Name, p.Bans, p.Banned)
		}
	}
	printCounts(w, "ROUTE", r.Routes)
	printClients(w, r)
	if len(r.NotJudged) > 0 {
		fmt.Fprintln(w, "\nWHAT THE LOG CANNOT JUDGE")
	}
	for _, caveat := range r.NotJudged {
		row(w, caveat.Policy, caveat.Reason)
	}
}

func printClients(w io.Writer, r *replay.Report) {
	if len(r.Clients) > 0 {
		row(w)
		row(w, "CLIENTS MOST AFFECTED", "REQUESTS", "REJECTED", "SHARE", "IN SHADOW", "BY", "WHEN, UTC")
	}
	for _, c := range r.Clients {
		row(w, c.Name, fmt.Sprint(c.Requests), fmt.Sprint(c.Rejected), c.Share(), fmt.Sprint(c.InShadow), strings.Join(c.Policies, ", "), c.When())
	}
	if r.ClientCount > len(r.Clients) {
		row(w, fmt.Sprintf("These are %d of %d. To see more, use --clients.", len(r.Clients), r.ClientCount))
	}
}

func printCounts(w io.Writer, heading string, counts []replay.Named) {
	if len(counts) > 0 {
		row(w)
		row(w, heading, "REQUESTS", "REJECTED", "SHARE")
	}
	for _, c := range counts {
		row(w, c.Name, fmt.Sprint(c.Requests), fmt.Sprint(c.Rejected), c.Share())
	}
}
