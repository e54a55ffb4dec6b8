// Package policy decides who may go where. It opens no socket and resolves no
// name; it only answers questions, in the order a flow asks them:
//
//  1. [Sources]: may this address open another flow on this rule?
//  2. [Admission]: who is it, and may that user hold another flow? The answer is
//     a [Lease], a context that ends when the user is retired.
//  3. [Router]: which outbound carries it? Once a name is resolved, the
//     [Decision] is asked about each address before that address is dialled.
//
// Every "no" is a [*Denial], and nil means yes. Compare it with nil before
// storing it in an error variable.
//
// Sources and Admission hold counts, so they live as long as their flows and
// are changed in place. A Router holds none, so it is immutable and replaced
// whole. All three are safe for concurrent use.
package policy
