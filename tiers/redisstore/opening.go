package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/contract"
)

// settleTime is how long a new marker waits for older processes to recognise a
// loss: their watch interval, with room to reconnect.
const settleTime = 3 * watchInterval

var errNoMarker = errors.New("there is no marker")

func (s *Store) openPartitions(ctx context.Context) error {
	tags := []string{""}
	if s.link.client.Mode() == rueidis.ClientModeCluster {
		tags = hashTags(s.config.partitions)
	}
	for i, tag := range tags {
		s.partitions = append(s.partitions, newPartition(&s.shared, i, len(tags), tag))
	}
	err := s.confirmLayout(ctx)
	if err == nil {
		err = onAny(s.partitions, func(p *partition) error {
			err := p.open(ctx)
			p.setOutage(err)
			return err
		})
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil && !isUnfit(err) {
		return contract.Unavailable(fmt.Errorf("redisstore: checking the server: %w", err))
	}
	return err
}

// confirmLayout keeps a store from writing markers beside those of another
// layout. Every layout has the same first slot; if that is down, any marker will do.
func (s *Store) confirmLayout(ctx context.Context) error {
	first := s.partitions[0]
	err := first.check(ctx, first.reconcile)
	if err == nil || isUnfit(err) || len(s.partitions) == 1 {
		return err
	}
	elsewhere := onAny(s.partitions[1:], func(p *partition) error {
		return p.check(ctx, func(ctx context.Context) error {
			text, server, err := p.inspect(ctx, nil)
			if err != nil || text == "" {
				return errors.Join(err, errNoMarker)
			}
			_, err = p.gather(text, server)
			return err
		})
	})
	if elsewhere == nil || isUnfit(elsewhere) {
		return elsewhere
	}
	return err
}

// onAny runs work on all the partitions at once. It succeeds if one of them does
// and none is unfit.
func onAny(partitions []*partition, work func(*partition) error) error {
	errs := make([]error, len(partitions))
	var working sync.WaitGroup
	for i, p := range partitions {
		working.Go(func() { errs[i] = work(p) })
	}
	working.Wait()
	if i := slices.IndexFunc(errs, isUnfit); i >= 0 {
		return errs[i]
	}
	if slices.Contains(errs, nil) {
		return nil
	}
	return errs[0]
}

// open reads or writes the marker, and gives a new one time to settle.
func (p *partition) open(ctx context.Context) error {
	if err := p.check(ctx, p.reconcile); err != nil {
		return err
	}
	current := p.view.Load().marker
	if age := time.Duration(p.confirmed-current.born) * time.Millisecond; current.lost == 0 && age < settleTime {
		select {
		case <-time.After(settleTime - max(age, 0)):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := p.check(ctx, p.reconcile); err != nil {
			return err
		}
	}
	p.opened = true
	return nil
}
