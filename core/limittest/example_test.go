package limittest_test

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
)

func ExampleUnlimited() {
	d, err := limittest.Unlimited().Take(context.Background(), core.Subject{Cost: 1000}, "any policy")
	fmt.Println(d.Allowed(), err)
	// Output: true <nil>
}
