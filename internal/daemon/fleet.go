package daemon

import "github.com/wgft/wgft/internal/admin"

func (d *Daemon) addFleetStatus(*running, *admin.Status) {}
