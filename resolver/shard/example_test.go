package shard_test

import (
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

// Each replica makes the same Source. Lifecycle.Run(ctx, mine) then starts the tenants whose shards
// this replica wins. That takes an API server, so this example stops short of it.
func ExampleNew() {
	config := &rest.Config{Host: "https://api.invalid"} // usually from rest.InClusterConfig
	tenants := resolver.Static("blue", "green")
	mine, err := shard.New(config, tenants, shard.Options{Namespace: "my-system", Name: "my-app", Shards: 16})
	if err != nil {
		panic(err)
	}

	fmt.Println("blue is in shard", mine.Of("blue"))
	fmt.Println("green is in shard", mine.Of("green"))
	fmt.Println("held before Run:", mine.Held())
	// Output:
	// blue is in shard 9
	// green is in shard 2
	// held before Run: []
}
