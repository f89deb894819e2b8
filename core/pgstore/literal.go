package pgstore

import (
	"encoding/hex"
	"strconv"
)

// literal is an argument as SQL. It has only numbers and hexadecimal digits between its quotes,
// so nobody's text can end them. Text goes as bytes, which its statement converts.
type literal string

const null literal = "NULL"

func number[N int | int32 | int64](n N) literal {
	return literal("'" + strconv.FormatInt(int64(n), 10) + "'")
}

// text is in dollar quotes, where no setting changes what a backslash means.
func text(s string) literal { return literal(`$$\x` + hex.EncodeToString([]byte(s)) + "$$") }

// array gathers the elements of a literal, each followed by a comma.
type array []byte

func (a *array) addNumber(n int64) {
	*a = strconv.AppendInt(*a, n, 10)
	*a = append(*a, ',')
}

func (a *array) addBytes(b []byte) {
	*a = append(*a, `\\x`...)
	*a = hex.AppendEncode(*a, b)
	*a = append(*a, ',')
}

func (a array) literal() literal {
	if len(a) == 0 {
		return "'{}'"
	}
	return literal("$${" + string(a[:len(a)-1]) + "}$$")
}

// matrix is an array of rows that have the same length.
type matrix struct{ array }

func (m *matrix) addRow(numbers ...int64) {
	m.array = append(m.array, '{')
	for _, n := range numbers {
		m.addNumber(n)
	}
	m.array = append(m.array[:len(m.array)-1], '}', ',')
}
