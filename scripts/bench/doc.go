// Bench measures wgft beside other WireGuard programs, in the lab's network
// namespaces, and compares the ratios with the project's targets. It needs
// Linux and root. docs/testing.md describes the method.
//
//	go run ./scripts/bench -wireproxy PATH -sing-box PATH
//
// A row is one load on one layout of hosts, and yields one or more metrics. A
// contender is a program that can be set up in some layouts. A sample is one
// row for one contender, on a bed of new hosts and processes.
package main
