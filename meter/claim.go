package meter

import "container/heap"

// claim is a place in a queue, for a node or for a user's lane.
type claim struct {
	key   int64  // a tag, or among the sleepers a time
	order uint64 // first come, first served among equal keys
	small bool   // the transfer behind it is less than a turn
	node  *node
	lane  *lane
	place int // its index plus one, or zero outside a queue
}

func (c *claim) queued() bool { return c.place != 0 }

func (c *claim) before(other *claim) bool {
	return c.key < other.key || c.key == other.key && c.order < other.order
}

// claims is a min-heap in which any claim can move or leave.
type claims []*claim

// put adds c, or moves it after its key changed.
func (h *claims) put(c *claim) {
	if c.queued() {
		heap.Fix(h, c.place-1)
	} else {
		heap.Push(h, c)
	}
}

// drop removes c if it is there.
func (h *claims) drop(c *claim) {
	if c.queued() {
		heap.Remove(h, c.place-1)
	}
}

func (h *claims) Len() int           { return len(*h) }
func (h *claims) Less(i, j int) bool { return (*h)[i].before((*h)[j]) }

func (h *claims) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (h *claims) Push(x any) {
	c := x.(*claim)
	*h = append(*h, c)
	c.place = len(*h)
}

func (h *claims) Pop() any {
	s, last := *h, len(*h)-1
	c := s[last]
	c.place, s[last], *h = 0, nil, s[:last]
	return c
}
