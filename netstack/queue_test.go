package netstack

import (
	"testing"
	"testing/synctest"
	"time"
)

func pushSegments(q *fairQueue, flow byte, segments, count int) (taken int) {
	for range segments {
		if q.push(uint32(flow), &packet{datagram: []byte{flow}, count: count}) {
			taken++
		}
	}
	return taken
}

func popOrder(q *fairQueue, room int) (flows string) {
	for p, _ := q.pop(room, false); p != nil; p = p.next {
		flows += string(p.datagram)
	}
	return flows
}

func TestQueueServesSparseFlowsFirstAndBulkInTurn(t *testing.T) {
	q := newFairQueue()
	pushSegments(q, 'a', 10, turnPackets)
	pushSegments(q, 'b', 3, turnPackets)
	if got := popOrder(q, 3*turnPackets); got != "aba" {
		t.Errorf("bulk flows: %s", got)
	}
	pushSegments(q, 's', 1, 1)
	if got := popOrder(q, 1+4*turnPackets); got != "sbaba" {
		t.Errorf("with a sparse flow: %s", got)
	}
}

func TestQueueKeepsRoomForQuietFlows(t *testing.T) {
	q := newFairQueue()
	if got := pushSegments(q, 0, 2*maxQueuedPerFlow, 1); got != maxQueuedPerFlow {
		t.Errorf("one flow queued %d", got)
	}
	for flow := range byte(100) {
		pushSegments(q, 1+flow, maxQueuedPerFlow, 1)
	}
	if q.queued > maxQueued || pushSegments(q, 200, 1, 1) != 1 {
		t.Errorf("with %d queued, a quiet flow found no room", q.queued)
	}
}

func TestAPacedFlowWaitsAndOthersPassIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(epoch) + time.Hour) // the fake clock starts long before
		q, started := newFairQueue(), time.Now()
		for range 3 {
			q.push('p', &packet{datagram: []byte("p"), count: 1, pause: 10 * time.Millisecond})
		}
		pushSegments(q, 'u', 2, 1)
		if got := popOrder(q, batchSize); got != "puu" {
			t.Errorf("at once: %s", got)
		}
		q.pop(batchSize, true)
		q.pop(batchSize, true)
		if took := time.Since(started); took != 20*time.Millisecond-pacingBurst {
			t.Errorf("the last left after %v", took)
		}
	})
}
