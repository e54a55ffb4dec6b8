package config

// Admin is the port of the dashboard, the API and the metrics.
type Admin struct {
	Listen Listen `key:"listen"`
}

func (s *State) checkAdmin(first *Document) error {
	s.Admin = first.Admin
	return nil
}
