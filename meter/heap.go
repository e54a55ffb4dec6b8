package meter

import "container/heap"

// heapIndex is embedded in what a heapOf holds: its index plus one, or zero.
type heapIndex int

func (i *heapIndex) place() *heapIndex { return i }
func (i *heapIndex) queued() bool      { return *i != 0 }

// heapOf is a min-heap whose items know their place, so any can move or leave.
type heapOf[T interface {
	before(T) bool
	place() *heapIndex
}] []T

// put adds item, or moves it after its key changed.
func (h *heapOf[T]) put(item T) {
	if i := *item.place(); i != 0 {
		heap.Fix(h, int(i-1))
	} else {
		heap.Push(h, item)
	}
}

// drop removes item if it is there.
func (h *heapOf[T]) drop(item T) {
	if i := *item.place(); i != 0 {
		heap.Remove(h, int(i-1))
	}
}

func (h *heapOf[T]) Len() int           { return len(*h) }
func (h *heapOf[T]) Less(i, j int) bool { return (*h)[i].before((*h)[j]) }

func (h *heapOf[T]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	*s[i].place(), *s[j].place() = heapIndex(i+1), heapIndex(j+1)
}

func (h *heapOf[T]) Push(x any) {
	item, _ := x.(T)
	*h = append(*h, item)
	*item.place() = heapIndex(len(*h))
}

func (h *heapOf[T]) Pop() any {
	s, last := *h, len(*h)-1
	item := s[last]
	*item.place() = 0
	clear(s[last:])
	*h = s[:last]
	return item
}
