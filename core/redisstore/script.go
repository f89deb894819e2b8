package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

var (
	//go:embed wire.lua
	wireLua string
	//go:embed log.lua
	logLua string
	//go:embed decide.lua
	decideLua string
	//go:embed script.lua
	scriptLua string
)

// script is the one Lua program that runs all of an engine's algorithms.
type script struct {
	source, hash string
	algorithms   []*algorithm.Algorithm
}

// compose puts each algorithm's chunk into a branch of its own, so that a call
// pays only for those that it uses.
func compose(algorithms []*algorithm.Algorithm) *script {
	var text strings.Builder
	text.WriteString(scriptLua + "local function algorithms(n)\n")
	for i, a := range algorithms {
		fmt.Fprintf(&text, "if n == %d then return %t, (function()\n%s\nend)() end\n", i, a.KeepsLog, a.Lua)
	}
	text.WriteString("end\n" + wireLua + logLua + decideLua)
	source := text.String()
	return &script{source: source, hash: redis.NewScript(source).Hash(), algorithms: algorithms}
}

// command is one attempt to run the script.
type command struct{ *redis.Cmd }

// NoRetry stops go-redis from sending the script again after a lost reply, which
// would charge twice.
func (command) NoRetry() bool { return true }

// command prepares a call, by the script's hash or else with its whole source.
func (s *script) command(ctx context.Context, c *call, withSource bool) command {
	args := c.args
	if withSource {
		args[0], args[1] = "eval", s.source
	} else {
		args[0], args[1] = "evalsha", s.hash
	}
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(firstKey)
	return command{cmd}
}
