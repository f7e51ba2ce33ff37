package memstore

import (
	"container/heap"
	"maps"

	"github.com/onceward/onceward/tiers"
)

type record struct {
	key     tiers.Key
	value   string // immutable, so it can be copied out after the shard is unlocked
	count   int64
	expires instant
	rank    int // its place in the expiry heap
}

// A recordTable holds the records of one shard, by key and by expiry.
type recordTable struct {
	byKey    map[tiers.Key]*record
	byExpiry expiryHeap
}

func (t *recordTable) add(r *record) {
	if t.byKey == nil {
		t.byKey = make(map[tiers.Key]*record)
	}
	t.byKey[r.key] = r
	heap.Push(&t.byExpiry, r)
}

func (t *recordTable) replace(r *record, value string, expires instant) {
	r.value, r.count, r.expires = value, 1, expires
	heap.Fix(&t.byExpiry, r.rank)
}

func (t *recordTable) remove(r *record) {
	delete(t.byKey, r.key)
	heap.Remove(&t.byExpiry, r.rank)

	// Neither a map nor a slice gives memory back by itself.
	if live := len(t.byExpiry); live == 0 {
		*t = recordTable{}
	} else if live < cap(t.byExpiry)/8 {
		byKey := make(map[tiers.Key]*record, live)
		maps.Copy(byKey, t.byKey)
		*t = recordTable{byKey: byKey, byExpiry: append(expiryHeap(nil), t.byExpiry...)}
	}
}

func (t *recordTable) due() instant {
	if len(t.byExpiry) == 0 {
		return never
	}
	return t.byExpiry[0].expires
}

type expiryHeap []*record

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires < h[j].expires }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].rank, h[j].rank = i, j
}

func (h *expiryHeap) Push(x any) {
	r := x.(*record)
	r.rank = len(*h)
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return r
}
