package meter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// MaxDepth is how deep groups may nest.
const MaxDepth = 16

// Config is the whole shape of a Tree.
type Config struct {
	Root     Limits
	Alt      *Alt // nil: the root has one set of rates
	UserRate Rate // caps every user's Rate
	Groups   map[string]Limits
	Users    map[string]Limits
}

// Limits holds the settings of the root, a group or a user. The zero value
// limits nothing.
type Limits struct {
	// Parent names the enclosing group; empty is the root.
	Parent string

	// Rate limits both directions on one balance; Up and Down limit one each.
	Rate, Up, Down Rate
	Priority       Priority
	// IgnoreParent skips the rates and serve slots of every ancestor. The bytes
	// still count there, and their quotas and MaxActive still apply.
	IgnoreParent bool

	Quota Quota
	// OverQuotaRate, if set, slows flows once the quota is used instead of ending them.
	OverQuotaRate Rate

	// MaxActive caps the flows that run at once; see [Gate.WaitTurn].
	MaxActive    int
	QueueLength  int           // default 4 x MaxActive
	QueueTimeout time.Duration // default 30 s
	StallAfter   time.Duration // default 30 s

	// ServeSlots caps the bulk streams that transfer while the rate is saturated.
	ServeSlots int
}

// Kind is a level of the tree.
type Kind string

// The levels.
const (
	KindRoot  Kind = "root"
	KindGroup Kind = "group"
	KindUser  Kind = "user"
)

// Account names the root, a group or a user. The root's Name is empty.
type Account struct {
	Kind Kind
	Name string
}

// String returns the account as it is written in a sentence.
func (a Account) String() string {
	if a.Kind == KindRoot {
		return "the gateway"
	}
	return fmt.Sprintf("%s %q", a.Kind, a.Name)
}

// Validate reports the first fault that would make [Tree.Configure] refuse c.
func (c *Config) Validate() error {
	if c.Root.Parent != "" {
		return errors.New("the root cannot have a parent")
	}
	if err := c.validateLimits(Account{Kind: KindRoot}, c.Root); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
		if name == "" {
			return errors.New("a group needs a name")
		}
		if err := cmp.Or(c.validateLimits(Account{KindGroup, name}, c.Groups[name]), c.validateNesting(name)); err != nil {
			return err
		}
	}
	var first string // of the faulty users, found without sorting them all
	var fault error
	for name, limits := range c.Users {
		if err := c.validateLimits(Account{KindUser, name}, limits); err != nil && (fault == nil || name < first) {
			first, fault = name, err
		}
	}
	if fault != nil {
		return fault
	}
	if c.Alt != nil && c.Alt.Schedule != nil {
		return c.Alt.Schedule.validate()
	}
	return nil
}

func (c *Config) validateLimits(a Account, l Limits) error {
	if _, ok := c.Groups[l.Parent]; !ok && l.Parent != "" {
		return fmt.Errorf("%v is in group %q, which does not exist", a, l.Parent)
	}
	if min(l.MaxActive, l.QueueLength, l.ServeSlots) < 0 || min(l.QueueTimeout, l.StallAfter) < 0 {
		return fmt.Errorf("%v: max_active, queue_length, queue_timeout, stall_after and serve_slots cannot be negative", a)
	}
	if l.Quota.Bytes > maxAmount || l.Quota.Period > Day {
		return fmt.Errorf("%v: the quota is out of range", a)
	}
	return nil
}

func (c *Config) validateNesting(name string) error {
	ancestor := name
	for range MaxDepth {
		switch ancestor = c.Groups[ancestor].Parent; ancestor {
		case "":
			return nil
		case name:
			return fmt.Errorf("group %q is inside itself: follow its parent", name)
		}
	}
	return fmt.Errorf("group %q is nested more than %d deep, or its parents form a loop", name, MaxDepth)
}
