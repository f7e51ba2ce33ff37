package redisstore

import (
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/tiers"
)

// errStaleView means that the script found another marker, and wrote nothing.
var errStaleView = errors.New("redisstore: the marker has changed")

// claimBatch is one attempt to decide the open claims of a batch under one view.
// Its methods take the claims to work on as indexes into claims.
type claimBatch struct {
	keys    *keyspace
	view    *view
	claims  []tiers.Claim
	results []tiers.Result
}

func (p *partition) sendClaims(ctx context.Context, claims []tiers.Claim, results []tiers.Result) error {
	if decided, err := p.sendPlain(ctx, claims, results); decided || err != nil {
		return err
	}
	clear(results)
	for range maxAttempts {
		b := claimBatch{keys: &p.keys, view: p.view.Load(), claims: claims, results: results}
		if err := b.decide(ctx, p.link); !errors.Is(err, errStaleView) {
			return err
		}
		if err := p.replaceView(ctx, b.view); err != nil {
			return err
		}
		// A win stands: sent again, it would look like its own replay.
		for i := range results {
			if results[i].Outcome != tiers.Won {
				results[i] = tiers.Result{}
			}
		}
	}
	return errMarkerUnsettled
}

func (b claimBatch) decide(ctx context.Context, l *link) error {
	single, packed := b.sift()
	if len(packed) > 0 {
		overflow, err := b.send(ctx, l, b.packedCall(packed), packed)
		if err != nil {
			return err
		}
		single = append(single, overflow...)
	}
	if len(single) == 0 {
		return nil
	}
	_, err := b.send(ctx, l, b.keyCall(single), single)
	return err
}

var siftSeed = maphash.MakeSeed()

// sift answers the claims that are fenced or repeat an earlier one, and divides
// the rest by layout.
func (b claimBatch) sift() (single, packed []int) {
	var seen [4 * maxBatch]uint16 // open addressing: an index plus one
	for i := range b.claims {
		claim := &b.claims[i]
		won := b.results[i].Outcome == tiers.Won // in an earlier attempt
		if !won && claim.FencedBy(b.view.born, b.view.lost) {
			b.results[i].Outcome = tiers.Fenced
			continue
		}
		slot := maphash.Comparable(siftSeed, claim.Key) % uint64(len(seen))
		for seen[slot] != 0 && b.claims[seen[slot]-1].Key != claim.Key {
			slot = (slot + 1) % uint64(len(seen))
		}
		if seen[slot] != 0 && !won {
			b.results[i].Outcome = tiers.Taken
			continue
		}
		if seen[slot] = uint16(i + 1); won {
			continue
		}

		layout := &single
		if claim.PerTimestamp {
			layout = &packed
		}
		if *layout == nil {
			*layout = make([]int, 0, len(b.claims)-i)
		}
		*layout = append(*layout, i)
	}
	return single, packed
}

// send runs a claim script, which got the claims in the given order. It returns
// those that a full set left undecided.
func (b claimBatch) send(ctx context.Context, l *link, c call, order []int) (overflow []int, err error) {
	reply, err := l.write(ctx, c)
	if rueidis.IsRedisNil(err) {
		return nil, errStaleView
	}
	if err != nil {
		return nil, err
	}
	refused, err := reply.AsIntSlice()
	if err != nil || len(refused)%2 != 0 {
		return nil, errBadReply
	}
	for _, i := range order {
		b.results[i] = tiers.Result{Outcome: tiers.Won}
	}
	for ; len(refused) > 0; refused = refused[2:] {
		place, left := refused[0], refused[1]
		if place < 0 || place >= int64(len(order)) {
			return nil, errBadReply
		}
		i := order[place]
		b.results[i] = tiers.Result{Outcome: tiers.Taken, TTL: min(time.Duration(max(left, 0))*time.Millisecond, b.claims[i].TTL)}
		if left < 0 && c.script == claimPackedScript {
			overflow = append(overflow, i)
		}
	}
	return overflow, nil
}
