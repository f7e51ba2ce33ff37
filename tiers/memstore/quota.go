package memstore

import "sync/atomic"

const cacheLine = 64

// A quota is a limit that all shards share, so that capacity is exact however
// unevenly keys fall.
type quota struct {
	// Every write moves used between cores; the padding leaves its neighbours in place.
	_     [cacheLine]byte
	used  atomic.Int64
	limit int64
	_     [cacheLine]byte
}

// take reserves n, or gives back a negative n, which always succeeds.
func (q *quota) take(n int64) bool {
	for {
		used := q.used.Load()
		if n > q.limit-used {
			return false
		}
		if q.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

func (q *quota) release(n int64) { q.used.Add(-n) }

func (q *quota) fits(n int64) bool { return n <= q.limit-q.used.Load() }
