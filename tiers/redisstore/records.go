package redisstore

import (
	"context"
	"time"

	"github.com/onceward/onceward/internal/batch"
	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

const (
	// Operations over largeOperation bytes share a budget of maxQueuedBytes.
	// Smaller ones are bounded well enough by their number.
	largeOperation = 4 << 10
	maxQueuedBytes = 256 << 20
)

// Create implements [tiers.Records].
func (s *Store) Create(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (existing tiers.Record, created bool, err error) {
	answer, err := s.writeRecord(ctx, recordOp{verb: verbCreate, key: key, ttl: ttl}, value)
	if err != nil || answer.done {
		return tiers.Record{}, answer.done, err
	}
	existing, err = answer.record()
	return existing, false, err
}

// Get implements [tiers.Records].
func (s *Store) Get(ctx context.Context, key tiers.Key) (record tiers.Record, found bool, err error) {
	answer, err := s.doRecord(ctx, recordOp{verb: verbGet, key: key})
	if err != nil || !answer.shown {
		return tiers.Record{}, false, err
	}
	record, err = answer.record()
	return record, err == nil, err
}

// CompareAndSwap implements [tiers.Records].
func (s *Store) CompareAndSwap(ctx context.Context, key tiers.Key, old, value []byte, ttl time.Duration) (swapped bool, err error) {
	return compared(s.writeRecord(ctx, recordOp{verb: verbSwap, key: key, old: comparand(old), ttl: ttl}, value))
}

// CompareAndDelete implements [tiers.Records].
func (s *Store) CompareAndDelete(ctx context.Context, key tiers.Key, old []byte) (deleted bool, err error) {
	return compared(s.doRecord(ctx, recordOp{verb: verbDelete, key: key, old: comparand(old)}))
}

// Increment implements [tiers.Records].
func (s *Store) Increment(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (tiers.Record, error) {
	answer, err := s.writeRecord(ctx, recordOp{verb: verbIncrement, key: key, ttl: ttl}, value)
	if err != nil {
		return tiers.Record{}, err
	}
	return answer.record()
}

// comparand copies no more of old than it takes to equal no record.
func comparand(old []byte) string {
	return newRecordHeader + string(old[:min(len(old), tiers.MaxValueSize+1)])
}

// compared reads the answer to a comparison, which shows a record only if it is unreadable.
func compared(answer recordAnswer, err error) (bool, error) {
	if answer.shown {
		_, err = answer.record()
	}
	return answer.done, err
}

func (s *Store) writeRecord(ctx context.Context, op recordOp, value []byte) (recordAnswer, error) {
	if err := contract.CheckRecord(value, op.ttl); err != nil {
		return recordAnswer{}, err
	}
	op.stored = newRecordHeader + string(value)
	return s.doRecord(ctx, op)
}

func (s *Store) doRecord(ctx context.Context, op recordOp) (recordAnswer, error) {
	p := s.partitionOf(&op.key)
	if err := p.available(); err != nil {
		return recordAnswer{}, contract.Refused(err)
	}
	size := int64(op.size())
	if size <= largeOperation {
		return p.records.Do(ctx, op)
	}

	release := func() { s.queuedBytes.Add(-size) }
	if s.queuedBytes.Add(size) > maxQueuedBytes {
		release()
		return recordAnswer{}, batch.ErrFull
	}
	queued := ctx.Err() == nil
	answer, err := p.records.Do(ctx, op)
	if err != nil && queued && ctx.Err() != nil {
		time.AfterFunc(s.config.timeout, release) // the queue may still hold it
	} else {
		release()
	}
	return answer, err
}
