package admin

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

const overridesPerPage = 200

// overridePage is one page of those that match a search, the newest first.
type overridePage struct {
	Overrides     []api.Override `json:"overrides"`
	OverrideCount int            `json:"overrideCount"`

	Search string `json:"-"`
	// From and To number the page's first and last, from 1.
	From, To int `json:"-"`
	// Previous and Next are links, or empty.
	Previous, Next string `json:"-"`
}

func pageOf(all []api.Override, query url.Values, l lookup) overridePage {
	p := overridePage{Search: strings.TrimSpace(query.Get("q"))}
	if p.Search != "" {
		all = slices.DeleteFunc(all, func(o api.Override) bool { return !mentions(&o, p.Search) })
	}
	p.OverrideCount = len(all)
	pages := max((len(all)+overridesPerPage-1)/overridesPerPage, 1)
	number, _ := strconv.Atoi(query.Get("page")) // anything else is the first
	number = min(max(number, 1), pages)

	skipped := (number - 1) * overridesPerPage
	p.Overrides = journal.First(all[skipped:], overridesPerPage)
	p.From = skipped + 1
	p.To = skipped + len(p.Overrides)
	link := func(number int) string {
		query := l.Query()
		query.Set("q", p.Search)
		query.Set("page", strconv.Itoa(number))
		return "?" + query.Encode() + "#overrides"
	}
	if number > 1 {
		p.Previous = link(number - 1)
	}
	if number < pages {
		p.Next = link(number + 1)
	}
	return p
}

func mentions(o *api.Override, search string) bool {
	text := strings.Join([]string{overrides.Client(o), overrides.What(o), o.By, o.Reason}, "\n")
	return strings.Contains(strings.ToLower(text), strings.ToLower(search))
}
