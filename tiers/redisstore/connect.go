package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/internal/sizing"
)

const (
	// A missed event or a silent node is otherwise never noticed by rueidis.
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
	option.Sentinel.TLSConfig = option.TLSConfig
	option.Sentinel.TopologyRefreshInterval = topologyInterval
	option.ClusterOption.ShardsRefreshInterval = topologyInterval
	option.ClusterOption.MaxMovedRedirections = maxRedirections
	option.ReadBufferEachConn, option.WriteBufferEachConn = bufferSize, bufferSize
	option.CacheSizeEachConn = sizing.CachedReadBytes
	option.DisableAutoPipelining = true // link chooses for each batch
	option.BlockingPoolCleanup = time.Minute

	for _, edit := range c.clientOptions {
		if edit == nil {
			return option, errors.New("redisstore: WithClientOptions: the function is nil")
		}
		edit(&option)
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
	type attempt struct {
		client rueidis.Client
		err    error
	}
	done := make(chan attempt)
	go func() {
		client, err := rueidis.NewClient(option)
		if errors.Is(err, rueidis.ErrNoCache) {
			option.DisableCache = true
			client, err = rueidis.NewClient(option)
		}
		select {
		case done <- attempt{client, err}:
			if err == nil {
				return
			}
		case <-ctx.Done():
		}
		if client != nil {
			client.Close()
		}
	}()

	select {
	case a := <-done:
		if a.err != nil {
			return nil, contract.Unavailable(fmt.Errorf("redisstore: connecting: %w", a.err))
		}
		return &link{client: a.client, caches: !option.DisableCache, database: option.SelectDB, replicaAcks: c.replicaAcks}, nil
	case <-ctx.Done():
		return nil, contract.Unavailable(fmt.Errorf("redisstore: connecting: %w", ctx.Err()))
	}
}
