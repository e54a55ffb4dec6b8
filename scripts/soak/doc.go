// Soak runs real wgft binaries under mixed traffic and faults, in the lab's
// network namespaces, and checks that nothing is damaged, miscounted or leaked.
// It needs Linux and root. docs/testing.md describes the checks.
//
//	go run ./scripts/soak -for 30m -seed 1
//
// A run is a series of rounds. In each, flows start at every door while one fault
// strikes. This process holds both ends of every flow, so it knows what each
// daemon must have billed and refused, and writes that in the daemon's books.
// When the round's flows have ended, the books are audited. A few streams stay
// open through all rounds. After the last, each daemon must be as small as it was
// before the first.
package main
