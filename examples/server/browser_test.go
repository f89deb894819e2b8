//go:build slow

package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

var pictures = flag.String("pictures", "", "a directory for pictures of the admin page")

// browser is a tab of Chromium that reaches only loopback.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("chromium is not installed")
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program),
		chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

func result[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	require.NoError(b.t, err)
	return value
}

// follow clicks what leads to another page, and waits for that.
func (b browser) follow(selector chromedp.CSS) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, chromedp.Click(selector))
	require.NoError(b.t, err)
}

func (b browser) text(selector chromedp.CSS) string {
	b.t.Helper()
	return result(b, chromedp.Text(selector))
}

func (b browser) holds(expression string) bool {
	b.t.Helper()
	return result(b, chromedp.Evaluate[bool](expression))
}

// await waits until the page has refreshed itself to show a text.
func (b browser) await(selector chromedp.CSS, want string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector)))
		require.NoError(t, err)
		assert.Contains(t, strings.Join(strings.Fields(text), " "), want)
	}, 30*time.Second, 100*time.Millisecond)
}

// look checks the page on a phone and on a desk.
func (b browser) look(name string) {
	b.t.Helper()
	for _, width := range []int64{360, 1200} {
		b.do(chromedp.EmulateViewport(width, 800))
		assert.True(b.t, b.holds(`[...document.querySelectorAll("html, button")].every(e => e.getBoundingClientRect().right <= innerWidth)`), "a button is off the edge")
		assert.True(b.t, b.holds(`document.documentElement.scrollWidth <= innerWidth`), "the page is wider than the screen")
		if *pictures != "" {
			b.do(chromedp.Evaluate[chromedp.Void](`document.querySelectorAll("#servers li").forEach((li, i) => li.firstChild.data = "api-" + (i + 1) + ": ")`))
			path := filepath.Join(*pictures, fmt.Sprintf("%s-%d.png", name, width))
			require.NoError(b.t, os.WriteFile(path, result(b, chromedp.FullScreenshot(100)), 0o600))
		}
	}
}

func TestAnOperatorFindsBlocksAndLifts(t *testing.T) {
	program, b := e2e.Build(t, "."), newBrowser(t)
	for framework := range frameworks {
		url, link := e2e.StartWithLink(t, "/admin/", program, "-framework", framework)
		b.do(chromedp.Navigate(url + "/admin/guess"))
		assert.Contains(t, b.text("body"), "not authorised")

		b.do(chromedp.Navigate(link), chromedp.SendKeys(chromedp.CSS("[name=identity]"), "half-filled"))
		require.Len(t, e2e.Parallel(40, func(int) e2e.Response { return e2e.Get(t, url+"/ping") })[429], 30)
		assert.Equal(t, "127.0.0.1", b.text("#clients a"), "the page refreshes itself")
		assert.Equal(t, "half-filled", result(b, chromedp.Value(chromedp.CSS("[name=identity]"))))

		b.follow("#clients a")
		assert.Contains(t, b.text("#quotas"), "used up for")
		b.do(chromedp.SendKeys(chromedp.CSS("#block [name=reason]"), "<b>flood</b>"))
		b.follow("#block button")
		assert.Contains(t, b.text(".dialog"), "127.0.0.1: blocked")
		require.Equal(t, 200, e2e.Get(t, url+"/users/1").Status, "nothing happens until it is confirmed")
		b.follow("#confirm")
		assert.Contains(t, b.text("#obstacles"), "a block of 127.0.0.1")
		b.follow("#back")
		assert.Contains(t, b.text("#list"), "<b>flood</b>")
		assert.Contains(t, e2e.Get(t, url+"/users/1").Body, "abnormal-usage-detected")

		b.follow("#list button")
		b.follow("#confirm")
		assert.Contains(t, b.text("#done"), "lift")
		assert.Equal(t, 200, e2e.Get(t, url+"/users/1").Status)
	}
}
