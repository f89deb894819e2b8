// Serve runs a throwaway PostgreSQL on loopback, for the modules that cannot import pgtest. It
// prints the URL, and stops when its input ends.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
)

func main() {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	check(free.Close())
	server, err := pgtest.Launch(fmt.Sprint(free.Addr().(*net.TCPAddr).Port))
	check(err)
	fmt.Println(server.URL())
	_, _ = io.Copy(io.Discard, os.Stdin) // an error ends it too
	check(server.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
