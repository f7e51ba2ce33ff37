package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/internal/sizing"
)

const (
	// A cluster's silent node is otherwise never noticed by rueidis.
	topologyInterval = 400 * time.Millisecond

	maxRedirections = 5
	bufferSize      = 64 << 10
)

// clientOption turns the URL and the options into safe settings for rueidis.
func clientOption(address string, c config) (rueidis.ClientOption, error) {
	option, err := parseURL(address)
	if err != nil {
		return option, err
	}
	if option.Dialer.Timeout == 0 {
		option.Dialer.Timeout = c.timeout
	}
	if option.ConnWriteTimeout == 0 {
		option.ConnWriteTimeout = c.timeout
	}
	option.Sentinel.Dialer.Timeout = option.Dialer.Timeout
	fromURL := option.TLSConfig
	option.Sentinel.TLSConfig = fromURL
	option.ClusterOption.ShardsRefreshInterval = topologyInterval
	option.ClusterOption.MaxMovedRedirections = maxRedirections
	option.ReadBufferEachConn, option.WriteBufferEachConn = bufferSize, bufferSize
	option.NewCacheStoreFn, option.CacheSizeEachConn = newReplyCache, sizing.CachedReadBytes
	option.DisableAutoPipelining = true // link chooses for each batch
	option.BlockingPoolCleanup = time.Minute

	for _, edit := range c.clientOptions {
		if edit == nil {
			return option, errors.New("redisstore: WithClientOptions: the function is nil")
		}
		edit(&option)
	}
	if fromURL != nil && option.Sentinel.TLSConfig == fromURL && option.TLSConfig != nil {
		option.Sentinel.TLSConfig = option.TLSConfig // the caller may have replaced it
	}
	option.DisableRetry = true
	// One pipeline to each server keeps invalidations in order with our own writes.
	option.PipelineMultiplex = -1
	return option, rejectUnsafe(option)
}

func parseURL(address string) (rueidis.ClientOption, error) {
	// The errors of both parsers can quote the URL, and with it the password.
	const form = "redis://user:password@host:port/db, or rediss:// for TLS, with special characters percent-encoded"
	address = strings.Trim(address, " \t\r\n\"'")
	if _, err := url.Parse(address); err != nil || !strings.Contains(address, "://") {
		return rueidis.ClientOption{}, errors.New("redisstore: the URL is malformed; write " + form)
	}
	option, err := rueidis.ParseURL(address)
	if err != nil {
		fault, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
		return option, fmt.Errorf("redisstore: %s; write %s", fault, form)
	}
	for _, extra := range option.InitAddress[1:] {
		// Errors quote addresses.
		if strings.ContainsAny(extra, "@/") {
			return option, errors.New("redisstore: addr in the URL takes only host:port; credentials go before the first host")
		}
	}
	return option, nil
}

func rejectUnsafe(option rueidis.ClientOption) error {
	const (
		resends  = "resends writes, so that a fresh request could look like a replay"
		replicas = "reads from replicas, which may lag"
	)
	for _, rule := range []struct {
		set          bool
		name, reason string
	}{
		{option.ConnLifetime != 0, "ConnLifetime", resends},
		{option.Standalone.EnableRedirect, "Standalone.EnableRedirect", resends},
		{option.SendToReplicas != nil, "SendToReplicas", replicas},
		{option.ReplicaOnly, "ReplicaOnly", replicas},
		{option.ReadNodeSelector != nil, "ReadNodeSelector", replicas},
		{len(option.Standalone.ReplicaAddress) > 0, "Standalone.ReplicaAddress", replicas},
	} {
		if rule.set {
			return fmt.Errorf("redisstore: WithClientOptions: %s %s; leave it unset", rule.name, rule.reason)
		}
	}
	return nil
}

// connect gives up when ctx ends, which rueidis alone would not.
func connect(ctx context.Context, option rueidis.ClientOption, c config) (*link, error) {
	life, hangUp := context.WithCancel(context.Background())
	sentinels := &follower{option: option, logger: c.logger}
	l := &link{database: option.SelectDB, replicaAcks: c.replicaAcks, hangUp: func() {
		hangUp()
		sentinels.running.Wait()
	}}
	keep := context.AfterFunc(ctx, hangUp)

	option.InitAddress = slices.Clone(option.InitAddress) // rueidis may shuffle it while the follower reads its own
	var err error
	if option.Sentinel.MasterSet == "" {
		option.DialCtxFn = dialFor(option).during(life)
	} else if err = sentinels.start(life); err == nil {
		option.Sentinel, option.ForceSingleClient, option.DialCtxFn = rueidis.SentinelOption{}, true, sentinels.dial
	}
	if err == nil {
		l.client, l.caches, err = newClient(option)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		l.close()
		return nil, contract.Unavailable(fmt.Errorf("redisstore: connecting: %w", err))
	}
	return l, nil
}

// newClient can return a client, to be closed, along with an error.
func newClient(option rueidis.ClientOption) (client rueidis.Client, caches bool, err error) {
	client, err = rueidis.NewClient(option)
	if errors.Is(err, rueidis.ErrNoCache) && !option.DisableCache {
		if client != nil {
			client.Close()
		}
		option.DisableCache = true
		return newClient(option)
	}
	return client, !option.DisableCache, err
}
