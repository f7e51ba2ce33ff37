package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers/redisstore"
)

// peerTTL is what the engine keeps a nonce for, with its default window.
const peerTTL = 6 * time.Minute

// guard is a way to refuse replays on Redis: ours or a peer's.
type guard struct {
	name string
	open func(ctx context.Context, url string) (admit, func(), error)
}

// admit reports whether a request is the first with its nonce.
type admit func(ctx context.Context, nonce string, stamp time.Time) (bool, error)

var (
	keyLayout    = engineGuard("Onceward", nil)
	packedLayout = engineGuard("Onceward, packed", nil, engine.WithNoncePerTimestamp())
	rueidisSetNX = rueidisGuard("rueidis SET NX PX", false)
	goRedisSetNX = guard{"go-redis SetNX", openGoRedis}
)

func engineGuard(name string, storeOptions []redisstore.Option, options ...engine.Option) guard {
	quiet := slog.New(slog.DiscardHandler)
	return guard{name, func(ctx context.Context, url string) (admit, func(), error) {
		// The peers wait ten seconds for a stalled machine too.
		store, err := redisstore.Open(ctx, url, append([]redisstore.Option{redisstore.WithLogger(quiet), redisstore.WithTimeout(10 * time.Second)}, storeOptions...)...)
		if err != nil {
			return nil, nil, err
		}
		eng, err := engine.New(append([]engine.Option{engine.WithStore(store), engine.WithLogger(quiet)}, options...)...)
		if err != nil {
			return nil, nil, errors.Join(err, store.Close())
		}
		return func(ctx context.Context, nonce string, stamp time.Time) (bool, error) {
				err := eng.Validate(ctx, engine.Request{Nonce: nonce, Timestamp: stamp})
				if errors.Is(err, engine.ErrReplay) {
					return false, nil
				}
				return err == nil, err
			}, func() {
				eng.Close()
				store.Close()
			}, nil
	}}
}

// connect keeps the library's default options.
func connect(url string) (rueidis.Client, error) {
	option, err := rueidis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	return rueidis.NewClient(option)
}

// rueidisGuard follows each write with a WAIT if acknowledged is set.
func rueidisGuard(name string, acknowledged bool) guard {
	return guard{name, func(_ context.Context, url string) (admit, func(), error) {
		client, err := connect(url)
		if err != nil {
			return nil, nil, err
		}
		return func(ctx context.Context, nonce string, _ time.Time) (bool, error) {
			set := client.B().Set().Key("nonce:" + nonce).Value("1").Nx().Px(peerTTL).Build()
			var err error
			if acknowledged {
				replies := client.DoMulti(ctx, set, client.B().Wait().Numreplicas(1).Timeout(0).Build())
				if err = replies[1].Error(); err == nil {
					err = replies[0].Error()
				}
			} else {
				err = client.Do(ctx, set).Error()
			}
			if rueidis.IsRedisNil(err) {
				return false, nil
			}
			return err == nil, err
		}, client.Close, nil
	}}
}

func openGoRedis(_ context.Context, url string) (admit, func(), error) {
	option, err := goredis.ParseURL(url)
	if err != nil {
		return nil, nil, err
	}
	client := goredis.NewClient(option)
	return func(ctx context.Context, nonce string, _ time.Time) (bool, error) {
		return client.SetNX(ctx, "nonce:"+nonce, "1", peerTTL).Result()
	}, func() { client.Close() }, nil
}
