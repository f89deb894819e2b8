package rpc

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"slices"
)

const (
	// gzipStart is the first byte of a body that a middleware has compressed as a whole. No frame has such flags.
	gzipStart = 0x1f
	// maxUnzipped bounds what is read out of a compressed body or frame.
	maxUnzipped = 1 << 20
)

// unzip returns as much as can be read, which is nothing for another compression than gzip.
func unzip(zipped []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil
	}
	plain, _ := io.ReadAll(io.LimitReader(reader, maxUnzipped))
	return plain
}

// fromBase64 returns as much as can be read. It takes four characters at a time, as gRPC-Web
// pads the text at each flush.
func fromBase64(text []byte) (plain []byte) {
	for group := range slices.Chunk(text, 4) {
		var err error
		plain, err = base64.StdEncoding.AppendDecode(plain, group)
		if err != nil {
			break
		}
	}
	return plain
}
