// Login limits wrong passwords on Echo, per address and per account.
package main

import (
	"crypto/subtle"
	_ "embed"
	"errors"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	ratelimit "github.com/ratelimit/ratelimit/echo"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

//go:embed limits.yaml
var limits []byte

// passwords stands in for a table of password hashes.
var passwords = map[string]string{"ann": "correct", "bob": "correct"}

func main() { demo.Main(run) }

func run() error {
	cfg, err := config.Parse("limits.yaml", limits)
	if err != nil {
		return err
	}
	return demo.Run(cfg, routes, "for i in $(seq 6); do curl -si -d user=ann -d password=wrong %[1]s/login | head -1; done")
}

func routes(engine *core.Engine) (http.Handler, error) {
	e := echo.New()
	e.Use(ratelimit.Echo(engine))
	e.POST("/login", func(c echo.Context) error { return login(engine, c) })
	return e, ratelimit.Verify(engine, e)
}

func login(engine *core.Engine, c echo.Context) error {
	// Fold the name as the user table does, or each spelling gets tries of its own.
	name := strings.ToLower(strings.TrimSpace(c.FormValue("user")))
	ctx, account := c.Request().Context(), core.Subject{Identity: core.Identity{ID: name}, IP: ratelimit.ClientIP(engine, c)}

	// Charge before checking, so that parallel guesses cannot slip through.
	d, err := engine.Take(ctx, account, "failuresPerAccount")
	if err != nil {
		return err
	}
	if !d.Allowed() {
		return ratelimit.Reject(c, d)
	}
	defer d.Release(ctx) // the attempt is a failure, unless it was cancelled

	password, known := passwords[name]
	if !known || subtle.ConstantTimeCompare([]byte(password), []byte(c.FormValue("password"))) != 1 {
		return echo.ErrUnauthorized
	}
	if err := errors.Join(d.Cancel(ctx), engine.Reset(ctx, account, "failuresPerAccount")); err != nil {
		c.Logger().Warn(err) // the user is still let in
	}
	return c.NoContent(http.StatusNoContent)
}
