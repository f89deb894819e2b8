package redistest

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

//go:embed lua54.lua
var lua54Host string

// OnLua54 returns a client whose scripts run on Lua 5.4, one at a time. Their commands, and
// all others, go to the server.
func (s *Server) OnLua54() *redis.Client {
	if _, err := exec.LookPath("lua5.4"); err != nil && os.Getenv("CI") == "" {
		s.t.Skip("lua5.4 is missing; make test installs it")
	}
	process := exec.Command("lua5.4", "-e", "\n"+lua54Host) // Lua would take its first comment for a flag
	process.Stderr = os.Stderr
	in, err := process.StdinPipe()
	require.NoError(s.t, err)
	out, err := process.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, process.Start())

	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	client.AddHook(&lua54{server: s.Admin, in: in, out: bufio.NewReader(out), sources: map[string]string{}})
	s.t.Cleanup(func() { require.NoError(s.t, errors.Join(client.Close(), in.Close(), process.Wait())) })
	return client
}

// lua54 is a redis.Hook.
type lua54 struct {
	server *redis.Client

	mu  sync.Mutex
	in  io.Writer
	out *bufio.Reader
	// sources has the scripts by their hashes, and compiled is the one that Lua has.
	sources  map[string]string
	compiled string
}

func (*lua54) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *lua54) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if !isScript(cmd) {
			return next(ctx, cmd)
		}
		l.run(ctx, cmd)
		return cmd.Err()
	}
}

func (l *lua54) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if !isScript(cmds[0]) {
			return next(ctx, cmds)
		}
		for _, cmd := range cmds {
			l.run(ctx, cmd)
		}
		return nil
	}
}

func isScript(cmd redis.Cmder) bool { return strings.HasPrefix(cmd.Name(), "eval") }

func (l *lua54) run(ctx context.Context, cmd redis.Cmder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start(cmd)
	for {
		word, values := l.read()
		result, _ := cmd.(interface{ SetVal(any) })
		switch word {
		case "call":
			_, _ = fmt.Fprintln(l.in, replyInLua(l.server.Do(ctx, values...).Result()))
			continue
		case "list":
			result.SetVal(values)
		case "string":
			result.SetVal(values[0])
		case "integer":
			n, _ := strconv.ParseInt(fmt.Sprint(values[0]), 10, 64)
			result.SetVal(n)
		default:
			cmd.SetErr(errors.New(fmt.Sprintln(word, values)))
		}
		return
	}
}

func (l *lua54) start(cmd redis.Cmder) {
	var args []any
	for _, arg := range cmd.Args() {
		args = append(args, textOf(arg))
	}
	source := textOf(args[1])
	if cmd.Name() == "evalsha" {
		source = l.sources[source]
	} else {
		l.sources[redis.NewScript(source).Hash()] = source
	}
	newSource := "nil"
	if source != l.compiled {
		l.compiled = source
		newSource = inLua(source)
	}
	keys, _ := strconv.Atoi(textOf(args[2]))
	_, _ = fmt.Fprintf(l.in, "{source = %s, keys = %s, args = %s}\n", newSource, inLua(args[3:3+keys]), inLua(args[3+keys:]))
}

// read returns an empty word if Lua has ended.
func (l *lua54) read() (word string, values []any) {
	line, _ := l.out.ReadString('\n')
	word, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	for field := range strings.FieldsSeq(rest) {
		value, _ := hex.DecodeString(field[1:])
		values = append(values, string(value))
	}
	return word, values
}

// textOf returns an argument as go-redis would send it.
func textOf(arg any) string {
	switch arg := arg.(type) {
	case interface{ MarshalBinary() ([]byte, error) }:
		data, _ := arg.MarshalBinary()
		return string(data)
	case *string:
		return *arg
	case *int:
		return strconv.Itoa(*arg)
	default:
		return fmt.Sprint(arg)
	}
}

func replyInLua(reply any, err error) string {
	switch {
	case err != nil && !errors.Is(err, redis.Nil):
		return "{err = " + inLua(err.Error()) + "}"
	case reply == "OK":
		return "{ok = 'OK'}"
	default:
		return inLua(reply)
	}
}

func inLua(value any) string {
	var text strings.Builder
	switch value := value.(type) {
	case nil:
		return "false"
	case string:
		for _, b := range []byte(value) {
			fmt.Fprintf(&text, `\x%02x`, b)
		}
		return "'" + text.String() + "'"
	case []any:
		for _, element := range value {
			text.WriteString(inLua(element) + ",")
		}
		return "{" + text.String() + "}"
	default:
		return fmt.Sprint(value)
	}
}
