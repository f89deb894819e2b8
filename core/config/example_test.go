package config_test

import (
	"fmt"

	"github.com/ratelimit/ratelimit/core/config"
)

func ExampleParse() {
	_, err := config.Parse("limits.yaml", []byte(`
policies:
  login: {rate: 5/minute, hiden: true}
default: logn`))
	fmt.Println(err)
	// Output:
	// limits.yaml:3: policies.login.hiden: unknown field "hiden"; did you mean "hidden"?
	// limits.yaml:4: default: unknown policy "logn"; did you mean "login"?
}
