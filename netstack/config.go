package netstack

// Config returns the stack's present settings. Do not modify its lists.
func (s *Stack) Config() Config { return *s.config.Load() }
