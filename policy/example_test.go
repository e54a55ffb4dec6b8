package policy_test

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/wgft/wgft/policy"
)

func Example() {
	users := policy.NewAdmission()
	users.SetUser(policy.User{Name: "alice", Password: "secret", Groups: []string{"ci"}})
	pypi, _ := policy.ParsePattern("*.pypi.org:443")
	router := policy.NewRouter([]policy.Route{
		{Groups: []string{"ci"}, To: []policy.Pattern{pypi}, Via: "vpn"},
		{Name: "ci-rest", Groups: []string{"ci"}, Via: policy.Block},
	})

	lease, denial := users.Login(netip.MustParseAddr("192.0.2.1"), "alice", "secret")
	if denial != nil {
		panic(denial)
	}
	for _, target := range []string{"Files.PyPI.org:443", "example.org:443"} {
		dst, _ := policy.ParseDestination(target)
		d := router.Decide(policy.Query{User: lease.User(), Groups: lease.Groups(), Via: "direct", Proto: policy.TCP, Dst: dst})
		fmt.Println(dst, "via", d.Via, "by route", d.Route)
	}

	users.RemoveUser("alice")
	fmt.Println(context.Cause(lease))
	// Output:
	// files.pypi.org:443 via vpn by route #1
	// example.org:443 via block by route ci-rest
	// user "alice" was removed
}
