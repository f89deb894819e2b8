package manual

import (
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	// The snippets use these, so go.mod has to keep them.
	_ "github.com/appleboy/gin-jwt/v2"
	_ "github.com/gin-contrib/cors"
	_ "github.com/go-chi/chi/v5"
	_ "github.com/labstack/echo-jwt/v4"

	_ "go.opentelemetry.io/otel"
	_ "google.golang.org/grpc/health"

	_ "github.com/ratelimit/ratelimit/core/admin"
	_ "github.com/ratelimit/ratelimit/core/limittest"
	_ "github.com/ratelimit/ratelimit/core/otelmetrics"
	_ "github.com/ratelimit/ratelimit/core/prommetrics"
	_ "github.com/ratelimit/ratelimit/echo"
	_ "github.com/ratelimit/ratelimit/echo/echo5"
	_ "github.com/ratelimit/ratelimit/gin"
	_ "github.com/ratelimit/ratelimit/grpc"
	_ "github.com/ratelimit/ratelimit/legacy"
	_ "github.com/ratelimit/ratelimit/nethttp"
)

// compiled imports the packages that this test was built from.
func compiled(t *testing.T, files *token.FileSet) types.Importer {
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	out, err := exec.Command("go", "list", fmt.Sprint("-race=", race), "-test", "-deps", "-export", "-f", "{{.ImportPath}}={{.Export}}", ".").Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[path] = file
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

// A whole program has to compile as it is. A fragment has to compile behind
// testdata/prelude.txt with one of the adapters, and may leave names unused.
func TestGoCompiles(t *testing.T) {
	files := token.NewFileSet()
	imports := compiled(t, files)
	prelude, err := os.ReadFile("testdata/prelude.txt")
	require.NoError(t, err)
	compile := func(source string, fragment bool) (failures error) {
		file, err := parser.ParseFile(files, "snippet.go", source, 0)
		if err != nil {
			return err
		}
		_, _ = (&types.Config{Importer: imports, Error: func(err error) {
			if !fragment || !strings.Contains(err.Error(), "and not used") {
				failures = errors.Join(failures, err)
			}
		}}).Check("snippet", files, []*ast.File{file}, nil)
		return failures
	}
	declaration := regexp.MustCompile(`^(func|var) \w+`)

	eachBlock(t, "go", func(t *testing.T, code string) {
		formatted, err := format.Source([]byte(code))
		require.NoError(t, err)
		assert.Equal(t, string(formatted), code)
		switch {
		case strings.HasPrefix(code, "package "):
			require.NoError(t, compile(code, false))
			return
		case declaration.MatchString(code): // the prelude may have its name
			code = declaration.ReplaceAllString(code, "$1 _")
		default:
			code = "func _() {\n" + code + "}"
		}
		var failures []error
		for _, adapter := range []string{"gin", "echo", "nethttp", "grpc"} {
			failures = append(failures, compile(strings.Replace(string(prelude), "ADAPTER", adapter, 1)+code, true))
		}
		assert.True(t, slices.Contains(failures, nil), "%v", errors.Join(failures...))
	})
}
