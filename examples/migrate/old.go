package main

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/legacy"
)

// oldLimiter is what the service had: one budget for each user and hour.
type oldLimiter struct {
	limit int

	mu   sync.Mutex
	ends time.Time
	used map[string]int
}

func (l *oldLimiter) Check(r *http.Request) *legacy.Response {
	user := r.Header.Get("User")
	if user == "" {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().After(l.ends) {
		l.ends, l.used = time.Now().Add(time.Hour), map[string]int{}
	}
	l.used[user]++
	return &legacy.Response{Limit: l.limit, Remaining: max(l.limit+1-l.used[user], 0), RetryAfter: time.Until(l.ends)}
}

// middleware is how the service used to apply it.
func (l *oldLimiter) middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if res := l.Check(r); res != nil {
			w.Header().Set("X-RateLimit-Limit", strconv.Itoa(res.Limit))
			w.Header().Set("X-RateLimit-Remaining", strconv.Itoa(res.Remaining))
			if res.Remaining == 0 {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}
