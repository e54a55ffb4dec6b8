package resource_test

import (
	"fmt"

	"github.com/wgft/wgft/resource"
)

// Three rules are flooded in turn, and the last still gets its reserve.
func Example() {
	pool := resource.NewPool(16)
	listeners := []*resource.Listener{pool.Listener("web"), pool.Listener("db"), pool.Listener("ssh")}
	for _, listener := range listeners {
		for {
			if refusal, ok := listener.Acquire(); !ok {
				fmt.Println(refusal)
				break
			}
		}
	}
	fmt.Println("ssh holds", pool.RuleFlows("ssh"))
	// Output:
	// rule "web" holds 8 flows, and one rule among several may hold 8 of the budget of 16
	// rule "db" holds 4 flows, and the 4 still free in the budget of 16 are reserved for other rules (4 each)
	// all 16 flows of the budget are in use
	// ssh holds 4
}
