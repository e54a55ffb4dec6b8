package daemon

import (
	"context"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
)

// panelLink is the daemon's side of a panel.
type panelLink struct{}

// panelSource is what a panel last said.
type panelSource struct{}

// documents returns what the panel declares, given the file.
func (panelSource) documents(*config.Document) ([]*config.Document, error) { return nil, nil }

// restorePanel reads the last good answers, before the first commit.
func (d *Daemon) restorePanel(*config.Document) (panelSource, error) { return panelSource{}, nil }

// followPanel polls and reports until ctx ends.
func (d *Daemon) followPanel(context.Context) {}

// closePanel reports the last bytes, after the last flow has ended.
func (d *Daemon) closePanel() {}

func (d *Daemon) addPanelStatus(*running, *admin.Status) {}
