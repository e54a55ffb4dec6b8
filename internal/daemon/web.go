package daemon

import "github.com/wgft/wgft/policy"

// web is the admin port.
type web struct{}

// A webPlan is the admin port of a new state, bound but not yet served.
type webPlan struct{}

func (d *Daemon) prepareWeb(*running) (webPlan, error) { return webPlan{}, nil }

// forbidden is what no client's flow may reach.
func (webPlan) forbidden() []policy.Pattern { return nil }

func (webPlan) commit() {}

func (webPlan) rollback() {}

func (*web) close() {}
