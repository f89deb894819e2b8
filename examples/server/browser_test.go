//go:build slow

package main

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func browser(t *testing.T) context.Context {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("chromium is not installed")
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func TestAnOperatorFindsBlocksAndLifts(t *testing.T) {
	program, ctx := e2e.Build(t, "."), browser(t)
	run := func(actions ...chromedp.Action[chromedp.Void]) {
		t.Helper()
		require.NoError(t, chromedp.Do(ctx, actions...))
	}
	click := func(selector chromedp.CSS) { t.Helper(); run(chromedp.Click(selector)) }
	text := func(selector chromedp.CSS) string {
		t.Helper()
		text, err := chromedp.Run(ctx, chromedp.Text(selector))
		require.NoError(t, err)
		return text
	}
	for framework := range frameworks {
		url, link := e2e.StartWithLink(t, "/admin/", program, "-framework", framework)
		run(chromedp.Navigate(url + "/admin/guess"))
		assert.Contains(t, text("body"), "not authorised")

		run(chromedp.Navigate(link), chromedp.SendKeys(chromedp.CSS("[name=identity]"), "half-filled"))
		require.Len(t, e2e.Parallel(40, func(int) e2e.Response { return e2e.Get(t, url+"/ping") })[429], 30)
		assert.Equal(t, "127.0.0.1", text("#clients a"), "the page refreshes itself")
		typed, err := chromedp.Run(ctx, chromedp.Value(chromedp.CSS("[name=identity]")))
		require.NoError(t, err)
		assert.Equal(t, "half-filled", typed)

		click("#clients a")
		assert.Contains(t, text("#quotas"), "blocked for")
		run(chromedp.SendKeys(chromedp.CSS("#block [name=reason]"), "<b>flood</b>"))
		click("#block button")
		assert.Contains(t, text(".dialog"), "127.0.0.1: blocked")
		require.Equal(t, 200, e2e.Get(t, url+"/users/1").Status, "nothing happens until it is confirmed")
		click("#confirm")
		assert.Contains(t, text("#done"), "The block holds")
		assert.Contains(t, text("#overrides"), "<b>flood</b>")
		assert.Contains(t, e2e.Get(t, url+"/users/1").Body, "abnormal-usage-detected")

		click("#overrides button")
		click("#confirm")
		assert.Contains(t, text("#done"), "lifted")
		assert.Equal(t, 200, e2e.Get(t, url+"/users/1").Status)
	}
}
