package admin

import "time"

// FleetNode is one of the servers that share a store.
type FleetNode struct {
	Name     string    `json:"name"`
	Endpoint string    `json:"endpoint"`
	Version  string    `json:"version"`
	Alive    bool      `json:"alive"`
	Self     bool      `json:"self"`
	LastSeen time.Time `json:"last_seen"`
}
