package daemon

import (
	"context"
	"errors"
	"net/netip"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/panel"
	"github.com/wgft/wgft/meter"
)

// panelLink is the daemon's side of a panel.
type panelLink struct {
	link *panel.Link // nil without one
	ran  bool        // read once the chores have stopped
}

// panelSource is what a panel last said.
type panelSource struct {
	node   panel.Node    // that of the start
	orders *panel.Orders // nil until it has said something
}

// documents returns what the panel declares, given the file.
func (p panelSource) documents(file *config.Document) ([]*config.Document, error) {
	switch {
	case file.Panel.Node() != p.node:
		// Live users and their counts would pass from one panel to another.
		return nil, &config.Error{Key: "panel", Err: errors.New("url, node_id and node_type are read at the start only; restart wgft to add, change or remove them")}
	case p.orders == nil:
		return nil, nil
	}
	return []*config.Document{config.FromPanel(p.orders)}, nil
}

// restorePanel reads the last good answers, before the first commit.
func (d *Daemon) restorePanel(file *config.Document) (panelSource, error) {
	source := panelSource{node: file.Panel.Node()}
	if file.Panel.IsSet() && d.disk.dir != nil && !d.options.GuestsOnly {
		d.panel.link, source.orders = panel.Open(source.node, d.disk.dir.Path, panelGateway{d}, d.log)
	}
	return source, nil
}

// followPanel polls and reports until ctx ends or the daemon begins to stop.
func (d *Daemon) followPanel(ctx context.Context) {
	if d.panel.link == nil {
		return
	}
	d.panel.ran = true
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d.chores.start(func(context.Context) {
		select {
		case <-d.stopping:
			cancel()
		case <-ctx.Done():
		}
	})
	d.panel.link.Run(ctx)
}

// closePanel reports the last bytes, after the last flow has ended.
func (d *Daemon) closePanel() {
	if d.panel.ran {
		d.panel.link.Close()
	}
}

func (d *Daemon) addPanelStatus(now *running, status *admin.Status) {
	if d.panel.link == nil {
		return
	}
	link, node := d.panel.link.Status(), now.panel.node
	status.Panel = &admin.Panel{
		URL: node.URL, NodeID: node.ID, NodeType: node.Type, State: admin.PanelUp, Error: errorText(link.PollErr),
		Users: now.state.Panel.Admitted, Synced: link.Synced, Reported: link.Reported, ReportError: errorText(link.ReportErr),
		Unreported: link.Unreported, Unconfirmed: link.Unconfirmed, Warnings: now.state.Panel.Unmet,
	}
	if link.PollErr != nil {
		status.Panel.State = admin.PanelDown
	} else if link.Synced.IsZero() {
		status.Panel.State = admin.PanelConnecting
	}
}

// A panelGateway is the daemon as its panel's link sees it.
type panelGateway struct{ daemon *Daemon }

func (g panelGateway) Token() string { return string(g.daemon.running.Load().state.Panel.Token) }

func (g panelGateway) Apply(orders *panel.Orders) error {
	d := g.daemon
	d.changing.Lock()
	defer d.changing.Unlock()
	next := d.running.Load().sources
	next.panel.orders = orders
	_, err := d.apply(next, nil)
	return err
}

func (g panelGateway) Counter(id panel.ID) *meter.UserCounter {
	name := config.PanelUser(id)
	if _, admitted := g.daemon.running.Load().state.Users[name]; !admitted {
		return nil
	}
	return g.daemon.tree.User(name)
}

func (g panelGateway) Sources() map[panel.ID][]netip.Addr {
	sources := map[panel.ID][]netip.Addr{}
	for _, flow := range g.daemon.path.Flows() {
		status := flow.Status()
		if id, ok := config.PanelID(status.User); ok && status.Src.IsValid() {
			sources[id] = append(sources[id], status.Src.Addr())
		}
	}
	return sources
}
