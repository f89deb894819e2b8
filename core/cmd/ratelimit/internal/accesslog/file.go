package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLine   = 1 << 20
	gzipMagic = "\x1f\x8b"
)

// Source is one log, plain or gzipped.
type Source struct {
	Name string
	io.Reader
}

// Unreadable is a line that is no request that can be read.
type Unreadable struct {
	File string `json:"file"`
	Line int    `json:"line"`
	// Text is the line's start.
	Text   string `json:"text"`
	Reason string `json:"reason"`
}

// file reads one Source, an entry ahead.
type file struct {
	name  string
	lines *bufio.Reader
	parser

	line int
	head Entry
	// size is the length of the line that head's strings keep in memory.
	size int

	// reasons counts the unreadable lines.
	reasons map[string]int
	first   *Unreadable
}

func open(s Source, format Format) (*file, error) {
	raw := bufio.NewReaderSize(s, 1<<16)
	var text io.Reader = raw
	if magic, _ := raw.Peek(2); string(magic) == gzipMagic {
		var err error
		if text, err = gzip.NewReader(raw); err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
	}
	text = &newlines{Reader: transform.NewReader(text, unicode.BOMOverride(transform.Nop))}
	return &file{name: s.Name, parser: parser{Format: format}, lines: bufio.NewReaderSize(text, maxLine+len("\r\n"))}, nil
}

// newlines turns CRLF and CR into LF. Servers escape a CR that is part of a line.
type newlines struct {
	io.Reader
	afterCR bool
}

func (r *newlines) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b)
	if !r.afterCR && bytes.IndexByte(b[:n], '\r') < 0 {
		return n, err
	}
	kept := b[:0]
	for _, c := range b[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !r.afterCR {
			kept = append(kept, c)
		}
		r.afterCR = c == '\r'
	}
	return len(kept), err
}

// advance moves head to the next readable line. At the end it returns io.EOF.
func (f *file) advance() error {
	for {
		raw, err := f.lines.ReadSlice('\n')
		line := strings.TrimSpace(string(raw))
		tooLong := len(line) > maxLine
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = f.lines.ReadSlice('\n')
			tooLong = true
		}
		f.line++
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return fmt.Errorf("%s: line %d: %w; check that the file is complete", f.name, f.line, err)
		case line == "" && err != nil:
			return io.EOF
		case line == "":
		case tooLong:
			f.skip(line, errTooLong)
		default:
			err = f.parse(line, &f.head)
			if err == nil {
				f.size = len(raw)
				return nil
			}
			f.skip(line, err)
		}
	}
}

func (f *file) skip(line string, reason error) {
	if errors.Is(reason, errNoRequest) {
		return
	}
	if f.first == nil {
		start := strings.Clone(line[:min(len(line), 200)])
		f.first = &Unreadable{File: f.name, Line: f.line, Text: start, Reason: reason.Error()}
		f.reasons = map[string]int{}
	}
	f.reasons[reason.Error()]++
}
