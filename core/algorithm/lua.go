package algorithm

import "embed"

//go:embed *.lua
var luaFiles embed.FS

// lua returns a built-in algorithm's chunk, with the helpers that it calls.
func lua(name string) string {
	helpers, _ := luaFiles.ReadFile("arithmetic.lua") // both are embedded
	steps, _ := luaFiles.ReadFile(name)
	return string(helpers) + string(steps)
}
