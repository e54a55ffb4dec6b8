package admin

// Panel is a node's link to its panel.
type Panel struct{}
