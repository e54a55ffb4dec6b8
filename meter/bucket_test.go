package meter

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTokenBucket(t *testing.T) {
	for name, tt := range map[string]struct {
		use  func(*TokenBucket)
		debt time.Duration
	}{
		"a full bucket covers one second": {func(b *TokenBucket) { b.Charge(10_000) }, 0},
		"a charge goes past zero":         {func(b *TokenBucket) { b.Charge(30_000) }, 2 * time.Second},
		"the first of two":                {func(b *TokenBucket) { b.Charge(25_000) }, 1500 * time.Millisecond},
		"the second of two":               {func(b *TokenBucket) { b.Charge(25_000); b.Charge(1) }, 1500100 * time.Microsecond},
		"idling saves one second at most": {func(b *TokenBucket) { time.Sleep(time.Minute); b.Charge(20_000) }, time.Second},
		"the same rate refills nothing":   {func(b *TokenBucket) { b.Charge(30_000); b.SetRate(10_000) }, 2 * time.Second},
		"a higher rate repays sooner":     {func(b *TokenBucket) { b.Charge(30_000); b.SetRate(40_000) }, 500 * time.Millisecond},
		"a higher rate keeps the balance": {func(b *TokenBucket) { b.SetRate(20_000); b.Charge(30_000) }, time.Second},
		"a lower rate caps the balance":   {func(b *TokenBucket) { b.SetRate(1000); b.Charge(3000) }, 2 * time.Second},
		"a lower rate repays later":       {func(b *TokenBucket) { b.Charge(11_000); b.SetRate(2000) }, 500 * time.Millisecond},
		"but does not stall for minutes":  {func(b *TokenBucket) { b.Charge(11_000); b.SetRate(1) }, time.Second},
		"zero is unlimited":               {func(b *TokenBucket) { b.Charge(30_000); b.SetRate(0); b.Charge(1 << 30) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := NewTokenBucket(10_000)
				tt.use(b)
				if got := time.Until(b.ReadyAt()); got != tt.debt {
					t.Errorf("ready in %v, want %v", got, tt.debt)
				}
			})
		})
	}
}
