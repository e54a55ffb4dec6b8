package policy

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// A source may make guessBurst wrong guesses at once, then one every guessInterval.
const (
	guessBurst    = 20
	guessInterval = 3 * time.Second
)

const wrongLogin = "the user name or password is wrong"

// Login checks a password, in time that depends on neither the password nor
// whether the user exists, and returns the user's lease.
//
// A source that has made 20 wrong guesses gets one more try every 3 seconds,
// and is refused with SourceRate in between, right or wrong. Repeating a recent
// wrong guess costs nothing, so one client with a stale password does not lock
// out its neighbours.
func (a *Admission) Login(src netip.Addr, user, password string) (*Lease, *Denial) {
	offered := secret(sha256.Sum256([]byte(password)))

	a.mu.RLock()
	defer a.mu.RUnlock()
	acct, exists := a.accounts[user]
	if !exists || acct.login != "" {
		acct, exists = a.aliases[user]
	}
	if !exists {
		acct = &nobody
	}
	// The lock spans the check and the grant, so that an old password cannot
	// win the lease that follows a change.
	acct.mu.Lock()
	defer acct.mu.Unlock()
	right := subtle.ConstantTimeCompare(offered[:], acct.secret[:]) == 1
	if d := a.logins.attempt(SourceOf(src), guess{user, offered}, right); d != nil {
		return nil, d
	}
	if right {
		return acct.leaseLocked()
	}
	return nil, loginFailed(acct.name, exists, acct.secret != secret{})
}

// TryLogin returns what Login would give the named user for the right password.
// It checks no secret, so it is for explaining and never for admitting.
func (a *Admission) TryLogin(src netip.Addr, user string) (*Lease, *Denial) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	acct, exists := a.accounts[user]
	if !exists {
		acct = &nobody
	}
	acct.mu.Lock()
	defer acct.mu.Unlock()
	if d := a.logins.attempt(SourceOf(src), guess{}, true); d != nil {
		return nil, d
	}
	if acct.secret == (secret{}) {
		return nil, loginFailed(acct.name, exists, false)
	}
	return acct.leaseLocked()
}

func loginFailed(name string, exists, hasPassword bool) *Denial {
	return &Denial{Reason: AuthFailed, User: name, public: wrongLogin, sentence: func() string {
		switch {
		case !exists:
			return "the login names no user; add the user or correct the client"
		case !hasPassword:
			return fmt.Sprintf("user %q cannot log in; set the user's password", name)
		}
		return fmt.Sprintf("wrong password for user %q; correct the client or the user's password", name)
	}}
}

// nobody stands in for a user who does not exist, so that both take one path.
var nobody account

type guess struct {
	user     string
	password secret
}

// A loginLimiter slows down password guessing from each source.
type loginLimiter struct {
	mu      sync.Mutex
	sources *simplelru.LRU[netip.Addr, *failures]
}

type failures struct {
	allowance *rate.Limiter
	recent    [8]uint64 // hashes of the latest distinct wrong guesses
}

var guessSeed = maphash.MakeSeed()

// attempt records one login, and refuses it if the source has no guess left.
// Judging and charging are one step, so parallel guesses gain nothing.
func (l *loginLimiter) attempt(source netip.Prefix, g guess, right bool) *Denial {
	l.mu.Lock()
	defer l.mu.Unlock()
	f, known := l.sources.Get(source.Addr())
	if known && f.allowance.Tokens() < 1 {
		return &Denial{Reason: SourceRate, sentence: func() string {
			return fmt.Sprintf("source %s has failed to log in %d times and may try once every %s; correct its password and wait", sourceText(source), guessBurst, guessInterval)
		}}
	}
	if right {
		return nil
	}
	if !known {
		f = &failures{allowance: rate.NewLimiter(rate.Every(guessInterval), guessBurst)}
		l.sources.Add(source.Addr(), f)
	}
	if hash := maphash.Comparable(guessSeed, g); !slices.Contains(f.recent[:], hash) {
		f.allowance.Allow()
		copy(f.recent[1:], f.recent[:])
		f.recent[0] = hash
	}
	return nil
}
