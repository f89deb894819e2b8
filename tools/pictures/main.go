// Pictures prints the manual's picture of each algorithm on the same traffic, as
// the engine decides it.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
)

// The layout, in pixels.
const (
	left      = 130
	perSecond = 12
	rowHeight = 110
	step      = 7
	width     = left + 60*perSecond + 20
)

func main() {
	picture, err := draw()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(picture)
}

// traffic is the number of requests in each half of a second.
func traffic(half int) int {
	switch {
	case half == 19, half == 21:
		return 12
	case half == 0, half >= 40 && half < 80, half >= 80 && half%4 == 0:
		return 1
	default:
		return 0
	}
}

func draw() (string, error) {
	var svg strings.Builder
	bottom := len(algorithm.Builtin()) * rowHeight
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", width, bottom+30)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for second := 0; second <= 60; second += 10 {
		fmt.Fprintf(&svg, `<path d="M%d 8V%d" stroke="#ddd"/><text x="%[1]d" y="%[3]d" text-anchor="middle">%d s</text>`+"\n", left+second*perSecond, bottom+4, bottom+20, second)
	}
	for row, a := range algorithm.Builtin() {
		if err := drawRow(&svg, a.Name, (row+1)*rowHeight); err != nil {
			return "", err
		}
	}
	return svg.String() + "</svg>\n", nil
}

func drawRow(svg *strings.Builder, name string, base int) error {
	clock := clockwork.NewFakeClockAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	engine, err := core.New(core.Config{Clock: clock, Policies: map[string]core.Policy{"p": {Rate: "10/10s", Algorithm: name}}})
	if err != nil {
		return err
	}
	defer engine.Close()
	var dots, crosses strings.Builder
	var admitted, sent int
	for half := range 120 {
		for n := range traffic(half) {
			d, err := engine.Take(context.Background(), core.Subject{}, "p")
			if err != nil {
				return err
			}
			x, y := left+half*perSecond/2, base-(n+1)*step
			sent++
			if d.Allowed() {
				admitted++
				fmt.Fprintf(&dots, "M%d %dh0", x, y)
			} else {
				fmt.Fprintf(&crosses, "M%d %dl4 4m0-4l-4 4", x-2, y-2)
			}
		}
		clock.Advance(time.Second / 2)
	}
	fmt.Fprintf(svg, `<path d="M8 %dH%d" stroke="#999"/>`+"\n", base, width-20)
	fmt.Fprintf(svg, `<text x="8" y="%d" font-weight="bold">%s</text><text x="8" y="%d" fill="#06b">● %d / %d</text>`+"\n", base-28, name, base-10, admitted, sent)
	fmt.Fprintf(svg, `<path d="%s" stroke="#06b" stroke-width="5" stroke-linecap="round"/>`+"\n", &dots)
	fmt.Fprintf(svg, `<path d="%s" stroke="#d60" stroke-width="1.3"/>`+"\n", &crosses)
	return nil
}
