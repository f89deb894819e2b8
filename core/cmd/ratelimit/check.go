package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
)

type checkCommand struct {
	policyFile
	Strict bool `help:"Fail on warnings too."`
}

type checkResult struct {
	OK       bool           `json:"ok"`
	Mistakes []core.Mistake `json:"mistakes"`
	Warnings []core.Mistake `json:"warnings"`
}

const standInHint = "If your code registers that name, pass it with --limiter, --algorithm or --store."

var unknownName = regexp.MustCompile(`unknown (policy|algorithm|type of store)`)

func (c *checkCommand) Run(out output) error {
	warnings, err := config.Check(c.File, c.options()...)
	mistakes, inFile := errors.AsType[core.Mistakes](err)
	if err != nil && !inFile {
		return err
	}
	result := checkResult{
		OK:       err == nil && (!c.Strict || len(warnings) == 0),
		Mistakes: orEmpty(mistakes),
		Warnings: orEmpty(warnings),
	}
	err = show(out, result, func(w io.Writer) {
		for _, m := range mistakes {
			fmt.Fprintln(w, m)
		}
		for _, m := range warnings {
			m.Message = "warning: " + m.Message
			fmt.Fprintln(w, m)
		}
		if result.OK {
			row(w, c.File+": ok")
		} else if unknownName.MatchString(mistakes.Error()) {
			row(w, standInHint)
		}
	})
	if err == nil && !result.OK {
		return errShown
	}
	return err
}
