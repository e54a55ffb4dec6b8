package meter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	burst   = time.Second         // a full bucket holds this much of its rate
	maxDebt = 100_000 * time.Hour // keeps absurd charges from overflowing
)

// TokenBucket is one balance, refilled at a rate, capped at one second of it
// and full when new. A transfer may start while the balance is not negative and
// is then charged whole, even past zero, so the long-run rate does not depend on
// how transfers are sized. The bucket never sleeps: it says when the debt ends.
//
// It is safe for concurrent use. At rate 0 it is unlimited and takes no lock.
type TokenBucket struct {
	born    time.Time
	limited atomic.Bool

	mu     sync.Mutex
	bucket bucket
}

// NewTokenBucket returns a full bucket.
func NewTokenBucket(rate Rate) *TokenBucket {
	b := &TokenBucket{born: time.Now()}
	b.SetRate(rate)
	return b
}

// SetRate changes the rate and keeps the balance.
func (b *TokenBucket) SetRate(rate Rate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bucket.setRate(rate, time.Since(b.born))
	b.limited.Store(rate != 0)
}

// Charge takes n bytes off the balance and returns ReadyAt.
func (b *TokenBucket) Charge(n int) time.Time {
	if !b.limited.Load() {
		return time.Now()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Since(b.born)
	b.bucket.charge(max(n, 0), now)
	return b.born.Add(now + b.bucket.debt(now))
}

// ReadyAt returns when the debt ends, or the present if there is none.
func (b *TokenBucket) ReadyAt() time.Time { return b.Charge(0) }

// bucket is TokenBucket's arithmetic, without clock or lock. The balance is kept
// as the moment at which it is zero, so refilling takes no work.
type bucket struct {
	rate   Rate
	zeroAt time.Duration
}

// over returns the bytes that r moves in d.
func (r Rate) over(d time.Duration) float64 {
	return float64(r) * float64(d) / float64(time.Second)
}

// timeFor returns how long r takes to move bytes, rounded up.
func (r Rate) timeFor(bytes float64) time.Duration {
	ns := math.Ceil(bytes * float64(time.Second) / float64(r))
	return time.Duration(min(max(ns, -float64(maxDebt)), float64(maxDebt)))
}

// balance returns the bytes left, which are infinite without a limit.
func (b *bucket) balance(now time.Duration) float64 {
	if b.rate == 0 {
		return math.Inf(1)
	}
	return b.rate.over(min(now-b.zeroAt, burst))
}

// debt returns how long the balance stays negative.
func (b *bucket) debt(now time.Duration) time.Duration {
	if b.rate == 0 {
		return 0
	}
	return max(b.zeroAt-now, 0)
}

// charge debits n bytes, or refunds them if n is negative.
func (b *bucket) charge(n int, now time.Duration) {
	if b.rate != 0 {
		b.zeroAt = min(max(b.zeroAt, now-burst)+b.rate.timeFor(float64(n)), now+maxDebt)
	}
}

// skim debits n bytes, but leaves keep of the rate, and so never a debt.
func (b *bucket) skim(n int, keep, now time.Duration) {
	if n > 0 && b.debt(now-keep) == 0 {
		b.charge(n, now)
		b.zeroAt = min(b.zeroAt, now-keep)
	}
}

func (b *bucket) setRate(rate Rate, now time.Duration) {
	switch {
	case rate == b.rate || rate == 0:
	case b.rate == 0:
		b.zeroAt = now - burst
	default:
		// One turn's debt at a fast rate would stop a much slower one for minutes.
		b.zeroAt = now + min(rate.timeFor(-b.balance(now)), max(b.debt(now), burst))
	}
	b.rate = rate
}
