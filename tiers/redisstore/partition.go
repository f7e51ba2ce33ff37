package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/internal/batch"
	"github.com/onceward/onceward/tiers"
)

const (
	// Lua's unpack fails at 8,000 values, and long scripts hold up other clients.
	maxBatch    = 512
	maxInFlight = 128

	// maxAttempts bounds the rounds lost to other processes that rewrite the marker.
	maxAttempts = 5
)

var errMarkerUnsettled = errors.New("redisstore: the marker keeps changing")

// partition is a group of keys that live and are lost together, with its own
// marker and its own queues, so that its troubles stay its own.
type partition struct {
	*shared
	index, of int
	keys      keyspace

	claims  *batch.Queue[tiers.Claim, tiers.Result]
	records *batch.Queue[recordOp, recordAnswer]

	view   atomic.Pointer[view]
	outage atomic.Pointer[error] // while set, operations fail at once

	scripted atomic.Int32 // batches that are yet to pass up sendPlain

	opened bool // the view has settled; only Open and then the watch touch it

	turn      chan struct{} // held to replace the view or to touch confirmed
	confirmed int64
}

// view is a marker that was found in place, and what a batch needs of it.
type view struct {
	marker      marker
	text        string
	historyLine string
	hasMSetEx   bool
	born, lost  time.Time
}

func newPartition(s *shared, index, of int, hashTag string) *partition {
	p := &partition{shared: s, index: index, of: of, keys: newKeyspace(s.config.namespace, hashTag, of), turn: make(chan struct{}, 1)}
	limits := batch.Config{MaxSize: maxBatch, MaxQueued: s.config.maxQueued, MaxInFlight: maxInFlight, Timeout: s.config.timeout}
	p.claims = batch.New(limits, p.sendClaims)
	p.records = batch.New(limits, p.sendRecords)
	return p
}

func (p *partition) available() error {
	if err := p.outage.Load(); err != nil {
		return *err
	}
	return nil
}

// exclusively runs work while no other goroutine examines the marker.
func (p *partition) exclusively(ctx context.Context, work func() error) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// replaceView finds a successor to a view that the server has turned down.
func (p *partition) replaceView(ctx context.Context, stale *view) error {
	return p.exclusively(ctx, func() error {
		if p.view.Load() != stale {
			return nil
		}
		return p.reconcile(ctx)
	})
}

// glance is reconcile, with less work for the server when nothing has changed.
func (p *partition) glance(ctx context.Context) error {
	text, server, err := p.inspect(ctx, glanceSections)
	if err != nil {
		return err
	}
	if current := p.view.Load(); text != current.text || server.historyLine() != current.historyLine {
		return p.reconcile(ctx)
	}
	p.confirmed = server.now
	return nil
}

// reconcile reads the marker, raises the fence if there is a loss that it does
// not cover, and makes the result the view. Of several processes that notice one
// loss, one wins the write and the others adopt its marker.
func (p *partition) reconcile(ctx context.Context) error {
	for range maxAttempts {
		text, server, err := p.inspect(ctx, allSections)
		if err != nil {
			return err
		}
		p.evictions.observe(server)
		if err := p.config.admit(server); err != nil {
			return err
		}
		facts, err := p.gather(text, server)
		if err != nil {
			return err
		}
		next := facts.next(marker{
			partitions: p.of, id: rand.Text(), replID: server.replID, runID: server.runID, evicted: server.evicted,
			born: max(server.now, p.losses.now().UnixMilli()) + 1, cause: causeNone,
		})
		if facts.stored == nil || next != *facts.stored {
			reply, err := p.link.run(ctx, call{replaceMarkerScript, []string{p.keys.marker}, []string{text, server.historyLine(), next.String()}})
			if err != nil {
				return err
			}
			if written, _ := reply.AsBool(); !written {
				continue
			}
		}
		p.adopt(next, facts)
		return nil
	}
	return errMarkerUnsettled
}

func (p *partition) gather(text string, server server) (evidence, error) {
	facts := evidence{server: server, confirmed: p.confirmed, evictionAllowed: p.config.evictionAllowed}
	if current := p.view.Load(); current != nil {
		facts.known = &current.marker
	}
	if text == "" {
		return facts, nil
	}
	stored, err := parseMarker(text)
	if err != nil {
		return facts, unfit("the marker %s %w", p.keys.marker, err)
	}
	if stored.partitions != p.of {
		return facts, unfit("namespace %s is laid out in %d partitions and this store in %d, so they would not see each other's claims; use WithPartitions(%[2]d), or another namespace",
			p.config.namespace, stored.partitions, p.of)
	}
	facts.stored = &stored
	return facts, nil
}

func (p *partition) adopt(next marker, facts evidence) {
	isNews := facts.loss() != causeNone
	if known := facts.known; known != nil {
		isNews = isNews || next.lost != known.lost || next.id != known.id
	}
	current := &view{
		marker: next, text: next.String(), historyLine: facts.server.historyLine(), hasMSetEx: facts.server.hasMSetEx,
		born: instant(next.born), lost: instant(next.lost),
	}
	p.confirmed = facts.server.now
	p.view.Store(current)
	if isNews {
		p.losses.report(tiers.Loss{At: current.lost, Partition: p.index, Cause: next.cause.explain()})
	}
}
