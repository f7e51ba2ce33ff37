package redisstore

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/contract"
)

const (
	watchInterval = 125 * time.Millisecond

	// The partitions of a cluster take turns to read all of INFO.
	ticksPerFullCheck = 4

	// maxProbes is how many may be waiting for a partition's silent server.
	maxProbes = 16
)

// watch checks the marker and the server until ctx ends, traffic or not.
func (p *partition) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var probes sync.WaitGroup
	defer probes.Wait()
	failing := false
	for tick := p.index; ; tick++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		var err error
		switch {
		case !p.opened:
			err = p.open(ctx)
		case failing || p.of == 1 || tick%ticksPerFullCheck == 0:
			err = p.check(ctx, p.reconcile)
		default:
			err = p.check(ctx, p.glance)
		}
		if ctx.Err() != nil {
			return
		}
		p.setOutage(err)
		if err != nil && !failing {
			p.config.logger.Warn("redisstore: partition unavailable", "namespace", p.config.namespace, "partition", p.index, "error", err)
		} else if err == nil && failing {
			p.config.logger.Info("redisstore: partition available again", "namespace", p.config.namespace, "partition", p.index)
		}
		failing = err != nil
		if isTimeout(err) {
			p.awaitSignOfLife(ctx, &probes)
		}
	}
}

// awaitSignOfLife returns once a probe ends in anything but silence. The probes
// overlap, so that one which waits for a silent primary does not keep its
// successor from being found. They only read, and any reply will do.
func (p *partition) awaitSignOfLife(ctx context.Context, probes *sync.WaitGroup) {
	silence, end := context.WithCancel(ctx)
	defer end()
	ticker := time.NewTicker(max(watchInterval, p.config.timeout/maxProbes))
	defer ticker.Stop()
	for {
		probes.Go(func() {
			ctx, cancel := context.WithTimeout(silence, p.config.timeout)
			defer cancel()
			if !isTimeout(p.link.probe(ctx, p.keys.marker)) {
				end()
			}
		})
		select {
		case <-ticker.C:
		case <-silence.Done():
			return
		}
	}
}

// check tries again at once after a quick failure, since a server that has
// restarted leaves dead connections in the pool.
func (p *partition) check(ctx context.Context, examine func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, p.config.timeout)
	defer cancel()
	for range maxDirect + 2 {
		err = p.exclusively(ctx, func() error { return examine(ctx) })
		if err == nil || isUnfit(err) || isTimeout(err) || ctx.Err() != nil {
			break
		}
	}
	return err
}

// setOutage spares callers the wait for a silent server, and keeps them from one that
// misleads. Other failures are quick anyway, and may be over before the next check.
func (p *partition) setOutage(err error) {
	switch current := p.outage.Load(); {
	case misleads(err), !p.opened:
		p.outage.Store(new(contract.Unavailable(err)))
	case err != nil && current != nil && misleads(*current):
	case isTimeout(err):
		// The caller's own deadline has not passed, so the cause is not wrapped.
		p.outage.Store(new(contract.Unavailable(errors.New("redisstore: the server has stopped answering"))))
	default:
		p.outage.Store(nil)
	}
}

// misleads reports that the server would answer, and could be wrong.
func misleads(err error) bool { return isUnfit(err) || errors.Is(err, errReplica) }

func isUnfit(err error) bool {
	_, ok := errors.AsType[unfitError](err)
	return ok
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}
