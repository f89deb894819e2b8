package pgstore

import (
	"encoding/hex"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
)

// tuple is one row of a result, as text. NULL reads as empty.
type tuple = [][]byte

// readTuples copies all columns into one growing buffer, as pgx reuses its own.
func readTuples(result *pgconn.ResultReader) ([]tuple, error) {
	var buffer []byte
	var columns [][]byte
	for result.NextRow() {
		for _, column := range result.Values() {
			buffer = append(buffer, column...)
			columns = append(columns, buffer[len(buffer)-len(column):])
		}
	}
	width := len(result.FieldDescriptions())
	if _, err := result.Close(); err != nil || len(columns) == 0 {
		return nil, err
	}
	return slices.Collect(slices.Chunk(columns, width)), nil
}

// A statement has made the column a number, or hexadecimal digits, so only NULL fails to parse. That reads as zero.

func numberIn(column []byte) int64 {
	n, _ := strconv.ParseInt(string(column), 10, 64)
	return n
}

func bytesIn(column []byte) []byte {
	b, _ := hex.AppendDecode(nil, column)
	return b
}
