package pgstore

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// This file writes statements as the text of a message.

// statement is SQL that names the tables by the default prefix, with up to nine arguments.
type statement struct {
	sql  string
	args []literal
}

func query(sql string, args ...literal) statement { return statement{sql, args} }

// command is a part of a message that gets one result.
type command struct {
	// text is followed by args, in parentheses, if there are any.
	text string
	args []literal
	// sql is its statement's.
	sql string
	// prepares is the name that it gives the statement, if it does.
	prepares string
}

// commandsFor prepares the statements with arguments where it can, as planning costs more than running.
func (s *session) commandsFor(statements []statement) []command {
	commands := make([]command, 0, len(statements))
	for _, st := range statements {
		if s.prepared == nil || len(st.args) == 0 {
			commands = append(commands, command{text: st.inline(s.prefix), sql: st.sql})
			continue
		}
		name, known := s.prepared[st.sql]
		if !known {
			sql := withPrefix(st.sql, s.prefix)
			name = fmt.Sprintf("ratelimit_%.12x", sha256.Sum256([]byte(s.prefix+sql)))
			commands = append(commands, command{text: "PREPARE " + name + " AS " + sql, sql: st.sql, prepares: name})
		}
		commands = append(commands, command{text: "EXECUTE " + name, args: st.args, sql: st.sql})
	}
	return commands
}

// inline puts each argument in the place of its number.
func (st statement) inline(prefix string) string {
	sql := withPrefix(st.sql, prefix)
	if len(st.args) == 0 {
		return sql
	}
	var pairs []string
	for i, arg := range st.args {
		pairs = append(pairs, fmt.Sprint("$", i+1), string(arg))
	}
	return strings.NewReplacer(pairs...).Replace(sql)
}

func join(commands []command) string {
	parts := make([]string, 0, 32)
	for _, c := range commands {
		parts = append(parts, c.text)
		before := "("
		for _, arg := range c.args {
			parts = append(parts, before, string(arg))
			before = ", "
		}
		if len(c.args) > 0 {
			parts = append(parts, ")")
		}
		parts = append(parts, ";\n")
	}
	return strings.Join(parts, "")
}
