package admin

import "time"

// Panel is a node's link to its panel.
type Panel struct {
	URL      string `json:"url"`
	NodeID   string `json:"node_id"`
	NodeType string `json:"node_type"`
	// State is connecting until the first poll ends, and then up or down as the latest went.
	State string `json:"state"`
	Error string `json:"error,omitempty"`
	// Users counts those in force, who outlast an outage.
	Users int `json:"users"`
	// Synced is the last poll that succeeded, and Reported the last usage that the panel confirmed.
	Synced      time.Time `json:"synced,omitzero"`
	Reported    time.Time `json:"reported,omitzero"`
	ReportError string    `json:"report_error,omitempty"`
	// Unreported bytes are waiting. Unconfirmed ones were sent since the start,
	// may not have been counted, and will not be sent again.
	Unreported  uint64 `json:"unreported"`
	Unconfirmed uint64 `json:"unconfirmed"`
	// Warnings say what the panel asks for and wgft does not do.
	Warnings []string `json:"warnings,omitempty"`
}

// The states of a panel.
const (
	PanelConnecting = "connecting"
	PanelUp         = "up"
	PanelDown       = "down"
)
