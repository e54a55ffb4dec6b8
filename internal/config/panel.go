package config

// Panel is where a node gets users from.
type Panel struct {
	URL string `key:"url"`
}

func (s *State) checkPanel(first *Document) error {
	s.Panel = first.Panel
	return nil
}
