package main

import (
	"net/http"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/golang-jwt/jwt/v5"

	"github.com/ratelimit/ratelimit/core"
)

type claims struct {
	jwt.RegisteredClaims
	Plan string `json:"plan,omitempty"`
	Org  string `json:"org"`
}

// subscribed stands in for a billing system: when each organisation's periods began.
var subscribed = map[string]time.Time{
	"acme":   time.Date(2026, time.January, 31, 9, 0, 0, 0, time.UTC),
	"globex": time.Date(2025, time.June, 15, 0, 0, 0, 0, time.FixedZone("JST", 9*60*60)),
}

func (a app) sign(id core.Identity) (string, error) {
	registered := jwt.RegisteredClaims{Subject: id.ID, ExpiresAt: jwt.NewNumericDate(time.Now().Add(24 * time.Hour))}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims{registered, id.Plan, id.Attrs["org"]}).SignedString(a.secret)
}

func (a app) authenticate(c *gin.Context) {
	var user claims
	token := strings.TrimPrefix(c.GetHeader("Authorization"), "Bearer ")
	key := func(*jwt.Token) (any, error) { return a.secret, nil }
	if _, err := jwt.ParseWithClaims(token, &user, key, jwt.WithValidMethods([]string{"HS256"}), jwt.WithExpirationRequired()); err != nil {
		c.AbortWithStatus(http.StatusUnauthorized)
		return
	}
	c.Set("user", user)
}

func identity(c *gin.Context) core.Identity {
	user, _ := c.MustGet("user").(claims)
	return core.Identity{ID: user.Subject, Plan: user.Plan, Attrs: map[string]string{"org": user.Org}, Anchor: subscribed[user.Org]}
}
