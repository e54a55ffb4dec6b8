package meter

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"
)

func treeWithIdleUsers(b *testing.B, idle int, root Limits) *Tree {
	tree := NewTree(nil)
	b.Cleanup(tree.Close)
	c := Config{Root: root, Groups: map[string]Limits{"g": {}}, Users: map[string]Limits{"busy": {Parent: "g"}}}
	for i := range idle {
		c.Users[fmt.Sprint(i)] = Limits{Parent: "g", Rate: mb, Quota: Quota{Bytes: 1e12}}
	}
	if err := tree.Configure(c); err != nil {
		b.Fatal(err)
	}
	return tree
}

// BenchmarkIdleUsers shows that no recurring work grows with the users who do nothing.
func BenchmarkIdleUsers(b *testing.B) {
	for _, job := range []struct {
		name string
		root Limits
		do   func(*Tree)
	}{
		{"transfer", Limits{}, func(*Tree) {}},
		{"quota", Limits{Quota: Quota{Bytes: maxAmount}}, func(*Tree) {}},
		{"limited", Limits{Rate: 1e15}, func(*Tree) {}},
		{"drain", Limits{}, func(t *Tree) { t.Drain() }},
		{"pulse", Limits{}, func(t *Tree) { t.activity.sample(t.lock()); t.unlock() }},
	} {
		for _, idle := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%s/idle=%d", job.name, idle), func(b *testing.B) {
				tree := treeWithIdleUsers(b, idle, job.root)
				g := NewGate(b.Context(), tree.User("busy"))
				for b.Loop() {
					granted, _ := g.Pass(Up, 1200)
					g.Charge(Up, granted)
					job.do(tree)
				}
			})
		}
	}
}

// wire runs metered flows over loopback TCP, on the real clock.
type wire struct {
	b    *testing.B
	tree *Tree
	ctx  context.Context
	wg   sync.WaitGroup
	ln   net.Listener
}

func newWire(b *testing.B, c Config) *wire {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	w := &wire{b: b, tree: NewTree(nil), ctx: b.Context(), ln: ln}
	b.Cleanup(func() { ln.Close(); w.wg.Wait(); w.tree.Close() })
	if err := w.tree.Configure(c); err != nil {
		b.Fatal(err)
	}
	return w
}

func (w *wire) connect(serve func(net.Conn)) net.Conn {
	near, err := net.Dial("tcp", w.ln.Addr().String())
	if err != nil {
		w.b.Fatal(err)
	}
	far, err := w.ln.Accept()
	if err != nil {
		w.b.Fatal(err)
	}
	w.wg.Go(func() { defer far.Close(); serve(far) })
	return near
}

func (w *wire) dial(user string, serve func(net.Conn)) net.Conn {
	return NewMetered(w.connect(serve), NewGate(w.ctx, w.tree.User(user)))
}

func discard(conn net.Conn) {
	for buf := make([]byte, 64<<10); ; {
		if _, err := conn.Read(buf); err != nil {
			return
		}
	}
}

func (w *wire) upload(user string, flows, size int) *UserCounter {
	for range flows {
		conn := w.dial(user, discard)
		w.wg.Go(func() {
			defer conn.Close()
			for buf := make([]byte, size); ; {
				if _, err := conn.Write(buf); err != nil {
					return
				}
			}
		})
	}
	return w.tree.User(user)
}

// measure returns each user's speed, and their sum, over b.N times d.
func (w *wire) measure(d time.Duration, users ...*UserCounter) (each []float64, total float64) {
	time.Sleep(500 * time.Millisecond) // the burst
	each = speeds(time.Duration(w.b.N)*d, users...)
	for _, speed := range each {
		total += speed
	}
	w.b.ReportMetric(0, "ns/op")
	return each, total
}

// BenchmarkSockets measures sharing where timers are late and a flow is away
// between its turns, which a fake clock does not show.
func BenchmarkSockets(b *testing.B) {
	for _, tt := range []struct {
		rate Rate
		size int
	}{{4 * mb, 64 << 10}, {4 * mb, 1200}, {100 * mb, 64 << 10}} {
		link := Limits{Rate: tt.rate}
		name := fmt.Sprintf("%dMBps/write=%d", tt.rate/mb, tt.size)
		b.Run("1v30/"+name, func(b *testing.B) {
			w := newWire(b, Config{Root: link})
			light, heavy := w.upload("light", 1, tt.size), w.upload("heavy", 30, 64<<10)
			echo := w.dial("heavy", func(c net.Conn) { _, _ = io.Copy(c, c) })
			var trips []time.Duration
			done := later(func() error {
				for buf := make([]byte, 64); ; time.Sleep(10 * time.Millisecond) {
					start := time.Now()
					_, _ = echo.Write(buf)
					if _, err := io.ReadFull(echo, buf); err != nil {
						return err
					}
					trips = append(trips, time.Since(start))
				}
			})
			each, total := w.measure(3*time.Second, light, heavy)
			echo.Close()
			if err := <-done; len(trips) == 0 {
				b.Fatal(err)
			}
			slices.Sort(trips)
			b.ReportMetric(100*each[0]/total, "%light")
			b.ReportMetric(100*total/float64(tt.rate), "%cap")
			b.ReportMetric(trips[len(trips)*95/100].Seconds()*1000, "echo-p95-ms")
		})
		b.Run("priorities/"+name, func(b *testing.B) {
			w := newWire(b, Config{Root: link, Users: map[string]Limits{"h": {Priority: PriorityHigh}, "l": {Priority: PriorityLow}}})
			each, total := w.measure(4*time.Second, w.upload("h", 1, tt.size), w.upload("n", 1, 64<<10), w.upload("l", 1, 64<<10))
			for i, priority := range []string{"high", "normal", "low"} {
				b.ReportMetric(21*each[i]/total, priority)
			}
			b.ReportMetric(100*total/float64(tt.rate), "%cap")
		})
	}
	b.Run("100users", func(b *testing.B) {
		w := newWire(b, Config{Root: Limits{Rate: 4 * mb}})
		var users []*UserCounter
		for i := range 100 {
			users = append(users, w.upload(fmt.Sprint(i), 1+i%3, 64<<10))
		}
		each, total := w.measure(4*time.Second, users...)
		b.ReportMetric(jain(each), "jain")
		b.ReportMetric(100*total/(4*mb), "%cap")
	})
}

// BenchmarkUnlimitedCost writes to one socket, by turns bare and metered, and
// reports the median of how much longer the metered writes took.
func BenchmarkUnlimitedCost(b *testing.B) {
	w := newWire(b, Config{})
	bare := w.connect(discard)
	metered := NewMetered(bare, NewGate(w.ctx, w.tree.User("a")))
	defer metered.Close()
	buf := make([]byte, 32<<10)
	timed := func(conn net.Conn) float64 {
		start := time.Now()
		for range 32 {
			if _, err := conn.Write(buf); err != nil {
				b.Fatal(err)
			}
		}
		return time.Since(start).Seconds()
	}
	var ratios []float64
	for b.Loop() {
		before, during, after := timed(bare), timed(metered)+timed(metered), timed(bare)
		ratios = append(ratios, during/(before+after))
	}
	slices.Sort(ratios)
	b.ReportMetric(100*(ratios[len(ratios)/2]-1), "%cost")
}
