package meter

import (
	"testing"
	"testing/synctest"
	"time"
)

const thinLink = 200_000

// transferring returns the indexes of the flows that move in the next d, and their summed speed.
func transferring(d time.Duration, gates []*Gate) (indexes []int, total float64) {
	for i, speed := range speeds(d, gates...) {
		if total += speed; speed > 0 {
			indexes = append(indexes, i)
		}
	}
	return indexes, total
}

func TestServeSlotsRotateAndSpareSparseFlows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{Rate: thinLink, ServeSlots: 3}})
		gates := r.start("a", 10, load{dir: Down})
		sparse := r.start("a", 1, load{size: 100, gap: 100 * time.Millisecond})[0]
		time.Sleep(2 * time.Second)
		served := map[int]bool{}
		for round := range 20 {
			before := sparse.moved()
			indexes, total := transferring(6*time.Second, gates)
			if len(indexes) != 3 || sparse.moved()-before < 5000 {
				t.Fatalf("round %d: flows %v transfer, and the sparse one moved %d", round, indexes, sparse.moved()-before)
			}
			near(t, "the link", total, thinLink, 0.02)
			for _, i := range indexes {
				served[i] = true
			}
			time.Sleep(4 * time.Second)
		}
		if len(served) != len(gates) {
			t.Errorf("only %v were ever served", served)
		}

		indexes, _ := transferring(time.Second, gates)
		gates[indexes[0]].Close()
		synctest.Wait()
		if paused := r.Status()[0].Paused; paused != 6 {
			t.Errorf("%d are paused after a served flow closed, want 6", paused)
		}
		r.configure(Config{Root: Limits{Rate: thinLink}})
		if indexes, _ := transferring(time.Second, gates); len(indexes) != 9 {
			t.Errorf("without serve slots, flows %v transfer", indexes)
		}
	})
}

func TestServeSlotGoesToWhoeverUsesItBest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{Rate: thinLink, ServeSlots: 2}})
		fast := r.start("a", 1, load{})
		time.Sleep(time.Second)
		slow := r.start("a", 4, load{gap: 200 * time.Millisecond})
		time.Sleep(2 * time.Second)
		for range 60 {
			if speed := speeds(time.Second, fast...)[0]; speed < thinLink*0.7 {
				t.Fatalf("the fast flow runs at %.0f", speed)
			}
		}
		for i, g := range slow {
			if g.moved() < 100_000 {
				t.Errorf("slow flow %d never had the optimistic slot", i)
			}
		}
	})
}

func TestServeSlotsWasteNoBandwidth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each flow can use only a fifth of the link.
		r := newRig(t, Config{Root: Limits{Rate: thinLink, ServeSlots: 1}})
		r.start("a", 10, load{size: 4096, gap: 100 * time.Millisecond})
		time.Sleep(3 * time.Second)
		near(t, "the link", speeds(30*time.Second, r.User("a"))[0], thinLink, 0.02)
	})
}
