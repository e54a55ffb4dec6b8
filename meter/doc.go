// Package meter counts bytes and shares bandwidth.
//
// A [Tree] holds a root, nested groups and users. Every flow gets a [Gate] on
// its user's [UserCounter] and follows one order: pass the gate, transfer,
// charge the bytes that really moved. [Metered] does that for a net.Conn.
// Writes towards the destination are [Up] and reads from it are [Down].
//
// The one structure both measures and limits:
//
//   - Bytes are reported up the chain, so every level has totals and a speed.
//     Bills and quotas count payload; rates count raw bytes, which add what was
//     read or written to carry it.
//   - Any level may limit both directions together, or each. A limit is a
//     [TokenBucket], and a transfer obeys all those on its path.
//   - A saturated limit is shared between a level's children by [Priority],
//     however many flows each has. What one leaves goes to the others, and small
//     transfers go first.
//   - Any level may have a [Quota], a cap on running flows with a queue behind
//     it, and serve slots.
//
// [Tree.Configure] changes all of this under live flows, and never refills a
// bucket or resets a count.
//
// With no rate on its path a transfer costs a few atomic operations. Only the
// first after two silent seconds takes a lock, to put its user back on the list
// of those that periodic work visits. Idle users cost nothing, and the package
// keeps no goroutine.
package meter
