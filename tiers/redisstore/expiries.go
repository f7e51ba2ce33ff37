package redisstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/rueidis"
)

const resubscribeInterval = time.Second

// countExpiries keeps a subscription on every server until ctx ends.
func (s *Store) countExpiries(ctx context.Context) {
	var listeners sync.WaitGroup
	defer listeners.Wait()
	var listening sync.Map
	for {
		for address, node := range s.link.client.Nodes() {
			if _, already := listening.LoadOrStore(address, true); !already {
				listeners.Go(func() {
					defer listening.Delete(address)
					s.listenForExpiries(ctx, node)
				})
			}
		}
		select {
		case <-time.After(resubscribeInterval):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) listenForExpiries(ctx context.Context, node rueidis.Client) {
	connection, _ := node.Dedicate()
	defer connection.Close()
	subscribe := connection.B().Subscribe().Channel(fmt.Sprintf("__keyevent@%d__:expired", s.link.database)).Build()
	err := connection.Receive(ctx, subscribe, func(event rueidis.PubSubMessage) {
		if slices.ContainsFunc(s.partitions, func(p *partition) bool { return p.keys.holdsData(event.Message) }) {
			s.expired.Add(1)
		}
	})
	if _, refused := rueidis.IsRedisErr(err); refused {
		s.expiryRefused.Do(func() { s.config.logger.Warn("redisstore: expiries cannot be counted", "error", err) })
	}
}
