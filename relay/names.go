package relay

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// A name outlives its TTL by nameGrace, since programs keep addresses longer
	// than they are told to.
	nameGrace  = time.Hour
	maxNameTTL = 24 * time.Hour
	// Past these, the name that expires first or the user's least recently used
	// address is forgotten. No user's answers ever displace another's.
	maxNamesPerAddr = 32
	maxNamesPerUser = 16 << 10
	maxNamesInAll   = 256 << 10
	minNamesPerUser = 256 // even when all users together are at their limit
	sweepEvery      = 10 * time.Minute
)

// A NamedAddr is an address that a DNS rule gave a user for a name. Until it
// expires, routes by that name match the user's flows to it at an exit.
type NamedAddr struct {
	User    string
	Name    string
	Addr    netip.Addr
	Expires time.Time
}

// Names returns what the DNS rules' answers have left, to be kept for
// RestoreNames.
func (p *Path) Names() []NamedAddr {
	m := &p.names
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweepLocked(time.Now())
	list := make([]NamedAddr, 0, m.total)
	for user, held := range m.users {
		for _, known := range held.byAddr.Values() {
			for i, name := range known.names {
				list = append(list, NamedAddr{user, name, known.addr, known.expires[i]})
			}
		}
	}
	return list
}

// NamesVersion changes whenever Names has something new to keep.
func (p *Path) NamesVersion() uint64 {
	p.names.mu.Lock()
	defer p.names.mu.Unlock()
	return p.names.version
}

// RestoreNames adds those of list that have not expired.
func (p *Path) RestoreNames(list []NamedAddr) {
	for _, named := range list {
		p.names.add(named)
	}
}

// NamesOf returns the names by which routes know addr in the user's flows at an
// exit. Do not modify them.
func (p *Path) NamesOf(user string, addr netip.Addr) []string { return p.names.of(user, addr).list() }

// A nameMemory holds, for each user, the names that each address was given for.
type nameMemory struct {
	mu      sync.Mutex
	users   map[string]*userNames
	total   int
	version uint64
	swept   time.Time
}

type userNames struct {
	byAddr *simplelru.LRU[netip.Addr, *addrNames]
	total  int
}

// addrNames is immutable, so that a flow can keep the names it was allowed by.
// The first to expire comes first.
type addrNames struct {
	addr    netip.Addr
	names   []string
	expires []time.Time
}

func (a *addrNames) list() []string {
	if a == nil {
		return nil
	}
	return a.names
}

func (m *nameMemory) of(user string, addr netip.Addr) *addrNames {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.users[user]
	if held == nil {
		return nil
	}
	known, _ := held.byAddr.Get(addr)
	if known == nil {
		return nil
	}
	return m.expireLocked(held, known, time.Now())
}

// expireLocked returns what is left of known, or nil.
func (m *nameMemory) expireLocked(held *userNames, known *addrNames, now time.Time) *addrNames {
	if known.expires[0].After(now) {
		return known
	}
	held.byAddr.Remove(known.addr)
	first := slices.IndexFunc(known.expires, now.Before)
	if first < 0 {
		return nil
	}
	known = &addrNames{known.addr, known.names[first:], known.expires[first:]}
	m.putLocked(held, known)
	return known
}

func (m *nameMemory) putLocked(held *userNames, known *addrNames) {
	held.byAddr.Add(known.addr, known)
	held.total += len(known.names)
	m.total += len(known.names)
}

func (m *nameMemory) add(named NamedAddr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if !named.Expires.After(now) || !named.Addr.IsValid() {
		return
	}
	if now.Sub(m.swept) >= sweepEvery {
		m.sweepLocked(now)
	}
	held, next := m.userLocked(named.User), &addrNames{addr: named.Addr}
	if old, ok := held.byAddr.Get(named.Addr); ok {
		next.names, next.expires = slices.Clone(old.names), slices.Clone(old.expires)
		if i := slices.Index(old.names, named.Name); i >= 0 && !named.Expires.After(old.expires[i]) {
			return
		} else if i >= 0 || len(old.names) == maxNamesPerAddr {
			i = max(i, 0)
			next.names, next.expires = slices.Delete(next.names, i, i+1), slices.Delete(next.expires, i, i+1)
		}
		held.byAddr.Remove(named.Addr)
	}
	at, _ := slices.BinarySearchFunc(next.expires, named.Expires, time.Time.Compare)
	next.names, next.expires = slices.Insert(next.names, at, named.Name), slices.Insert(next.expires, at, named.Expires)
	m.putLocked(held, next)
	for held.total > maxNamesPerUser || m.total > maxNamesInAll && held.total > minNamesPerUser {
		held.byAddr.RemoveOldest()
	}
	m.version++
}

func (m *nameMemory) userLocked(user string) *userNames {
	if held := m.users[user]; held != nil {
		return held
	}
	held := new(userNames)
	// It fails only for a size of zero.
	held.byAddr, _ = simplelru.NewLRU(maxNamesPerUser, func(_ netip.Addr, gone *addrNames) {
		held.total -= len(gone.names)
		m.total -= len(gone.names)
	})
	if m.users == nil {
		m.users = make(map[string]*userNames)
	}
	m.users[user] = held
	return held
}

func (m *nameMemory) sweepLocked(now time.Time) {
	m.swept = now
	for user, held := range m.users {
		for _, known := range held.byAddr.Values() {
			m.expireLocked(held, known, now)
		}
		if held.total == 0 {
			delete(m.users, user)
		}
	}
}
