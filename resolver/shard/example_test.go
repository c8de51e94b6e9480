package shard_test

import (
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

func Example() {
	config := &rest.Config{Host: "https://127.0.0.1:6443"} // unused until the source runs
	tenants := resolver.Static("blue", "green")
	mine, err := shard.New(config, tenants, shard.Options{Namespace: "my-system", Name: "my-app", Shards: 16})
	if err != nil {
		fmt.Println(err)
		return
	}
	// Lifecycle.Run(ctx, mine) would start the tenants whose shards this replica wins.
	fmt.Println(mine.Of("blue"), mine.Of("green"), mine.Held())
	// Output: 9 2 []
}
