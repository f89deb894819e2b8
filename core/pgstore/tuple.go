package pgstore

import (
	"encoding/hex"
	"strconv"
)

// tuple is one row of a result, as text. Its statement has made each column a number, or
// hexadecimal digits, so those can fail to parse only if they are NULL. They then read as zero.
type tuple = [][]byte

func numberIn(column []byte) int64 {
	n, _ := strconv.ParseInt(string(column), 10, 64)
	return n
}

func bytesIn(column []byte) []byte {
	b, _ := hex.AppendDecode(nil, column)
	return b
}
