// Package batch is group commit: operations that arrive while others are in
// flight leave together. There is no timer, so a lone caller goes at once.
package batch

import (
	"context"
	"errors"
	"math/bits"
	"runtime"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

// Both match tiers.ErrUnavailable, and mean that the operation was not sent.
var (
	ErrFull   = contract.Refused(errors.New("too many operations are waiting for the store"))
	ErrClosed = contract.Refused(errors.New("the store is closed"))
)

// Config sets a queue's limits. All must be positive.
type Config struct {
	MaxSize     int           // operations in one batch
	MaxQueued   int           // operations waiting to be sent
	MaxInFlight int           // batches at once; a fast link uses fewer
	Timeout     time.Duration // from a batch's first operation to its answer
}

// Send runs one batch and fills out, which is zeroed and as long as in. An error
// fails the whole batch. It must return when ctx ends, which no caller controls.
type Send[In, Out any] func(ctx context.Context, in []In, out []Out) error

// Queue gathers operations into batches. It is safe for concurrent use.
//
// An operation may be sent after its caller has stopped waiting, so an In must
// not refer to memory that the caller could reuse.
type Queue[In, Out any] struct {
	config Config
	send   Send[In, Out]

	mu       sync.Mutex
	waiting  []*group[In, Out]
	queued   int
	starting bool // a sender holds a slot and is about to take the oldest group
	closed   bool
	pace     pacer
	lastSize int
	stats    tiers.BatchStats
	senders  sync.WaitGroup
}

type group[In, Out any] struct {
	in       []In
	out      []Out
	err      error
	deadline time.Time
	done     chan struct{}
}

// New returns a queue that runs no goroutine while it is idle.
func New[In, Out any](config Config, send Send[In, Out]) *Queue[In, Out] {
	return &Queue[In, Out]{config: config, send: send, pace: pacer{max: config.MaxInFlight}}
}

// Ticket is a place in a batch.
type Ticket[In, Out any] struct {
	group *group[In, Out]
	index int
	err   error
}

// Wait returns the operation's result. Every error matches tiers.ErrUnavailable.
// Ending ctx ends only this wait.
func (t Ticket[In, Out]) Wait(ctx context.Context) (out Out, err error) {
	if t.err != nil {
		return out, t.err
	}
	if cancelled := ctx.Done(); cancelled == nil {
		<-t.group.done
	} else {
		select {
		case <-t.group.done:
		case <-cancelled:
			return out, contract.Unavailable(ctx.Err())
		}
	}
	if t.group.err != nil {
		return out, t.group.err
	}
	return t.group.out[t.index], nil
}

// Do runs one operation and waits for its result.
func (q *Queue[In, Out]) Do(ctx context.Context, in In) (out Out, err error) {
	if err := ctx.Err(); err != nil {
		return out, contract.Unavailable(err)
	}
	q.mu.Lock()
	ticket := q.add(in)
	// A lone caller that cannot be cancelled saves two wake-ups by sending for itself.
	lone := q.pace.inFlight == 0 && q.lastSize <= 1
	start := q.reserveSender()
	q.mu.Unlock()

	switch {
	case start && lone && ctx.Done() == nil:
		q.sendAtOnce()
	case start && lone:
		go q.sendAtOnce()
	case start:
		go q.run()
	}
	return ticket.Wait(ctx)
}

// Start queues operations together and returns a ticket for each.
func (q *Queue[In, Out]) Start(ctx context.Context, in []In) []Ticket[In, Out] {
	tickets := make([]Ticket[In, Out], len(in))
	if err := ctx.Err(); err != nil {
		err = contract.Unavailable(err)
		for i := range tickets {
			tickets[i].err = err
		}
		return tickets
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range in {
		tickets[i] = q.add(in[i])
	}
	if q.reserveSender() {
		go q.run()
	}
	return tickets
}

func (q *Queue[In, Out]) add(in In) Ticket[In, Out] {
	switch {
	case q.closed:
		return Ticket[In, Out]{err: ErrClosed}
	case q.queued >= q.config.MaxQueued:
		return Ticket[In, Out]{err: ErrFull}
	}
	if n := len(q.waiting); n == 0 || len(q.waiting[n-1].in) == q.config.MaxSize {
		q.waiting = append(q.waiting, &group[In, Out]{
			in:       make([]In, 0, min(q.lastSize+q.lastSize/4+1, q.config.MaxSize)),
			deadline: time.Now().Add(q.config.Timeout),
			done:     make(chan struct{}),
		})
	}
	open := q.waiting[len(q.waiting)-1]
	open.in = append(open.in, in)
	q.queued++
	return Ticket[In, Out]{group: open, index: len(open.in) - 1}
}

// reserveSender reports whether the caller must now call sendOldest.
func (q *Queue[In, Out]) reserveSender() bool {
	if q.starting || len(q.waiting) == 0 || !q.pace.admit() {
		return false
	}
	q.starting = true
	q.senders.Add(1)
	return true
}

// sendAtOnce does not wait for other callers to join, as run does.
func (q *Queue[In, Out]) sendAtOnce() {
	if q.sendOldest() {
		go q.run()
	}
}

func (q *Queue[In, Out]) run() {
	for {
		// Callers that are ready to run get to join this batch.
		runtime.Gosched()
		if !q.sendOldest() {
			return
		}
	}
}

// sendOldest sends one batch, and reports whether it has reserved the next.
func (q *Queue[In, Out]) sendOldest() (again bool) {
	defer q.senders.Done()
	g := q.takeOldest()
	if g == nil {
		return false
	}

	ctx, cancel := context.WithDeadline(context.Background(), g.deadline)
	began := time.Now()
	err := ctx.Err()
	if err == nil {
		g.out = make([]Out, len(g.in))
		err = q.send(ctx, g.in, g.out)
	}
	took := time.Since(began)
	cancel()
	if err != nil {
		g.err = contract.Unavailable(err)
	}

	q.mu.Lock()
	q.pace.release(took, err == nil)
	again = q.reserveSender()
	q.mu.Unlock()
	close(g.done)
	return again
}

// takeOldest seals the oldest batch. It returns nil if Close has failed them all.
func (q *Queue[In, Out]) takeOldest() *group[In, Out] {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.starting = false
	if len(q.waiting) == 0 {
		return nil
	}
	g := q.waiting[0]
	last := copy(q.waiting, q.waiting[1:])
	q.waiting[last] = nil
	q.waiting = q.waiting[:last]

	size := len(g.in)
	q.queued -= size
	q.lastSize = size
	q.stats.Count++
	q.stats.Items += uint64(size)
	q.stats.Sizes[min(bits.Len(uint(size-1)), len(q.stats.Sizes)-1)]++
	if q.reserveSender() {
		go q.run()
	}
	return g
}

// Stats counts the batches sent so far.
func (q *Queue[In, Out]) Stats() tiers.BatchStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.stats
}

// Close fails what is waiting, and returns once the batches in flight have ended.
func (q *Queue[In, Out]) Close() {
	q.mu.Lock()
	q.closed = true
	for _, g := range q.waiting {
		g.err = ErrClosed
		close(g.done)
	}
	q.waiting, q.queued = nil, 0
	q.mu.Unlock()
	q.senders.Wait()
}
