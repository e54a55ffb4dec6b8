package store

import "context"

// Inspect returns the error with which Open would refuse the existing SQLite
// store at an absolute path. It changes nothing.
func Inspect(ctx context.Context, path string) error { return (&Store{name: path}).inspect(ctx) }
