package redisstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

// maxDirect calls at once get a connection each, which they write and read
// themselves, waking nobody. Any more share a pipeline, so that a slow link does
// not need a connection for every batch in flight.
const maxDirect = 4

// link runs scripts on the servers. It never sends one twice, unless the server
// has said that it did not run it.
type link struct {
	client      rueidis.Client
	caches      bool // the server supports client-side caching
	database    int
	replicaAcks int
	hangUp      func() // ends every connection, and prevents new ones

	direct atomic.Int32
}

func (l *link) close() {
	defer l.hangUp()
	if l.client == nil {
		return
	}
	// A cluster client does not wait for its nodes to close, and would take hangUp for a failure.
	var closing sync.WaitGroup
	for _, node := range l.client.Nodes() {
		closing.Go(node.Close)
	}
	closing.Wait()
	l.client.Close()
}

// run runs a script whose writes need not reach a replica.
func (l *link) run(ctx context.Context, c call) (rueidis.RedisMessage, error) {
	shared := l.direct.Add(1) > maxDirect
	defer l.direct.Add(-1)
	return l.eval(c, func(command rueidis.Completed) (rueidis.RedisMessage, error) {
		if shared {
			command = command.ToPipe()
		}
		return l.client.Do(ctx, command).ToMessage()
	})
}

// keepsTogether reports whether pipeline may serve for a write. A cluster can
// redirect one command of several, and acknowledgements need write.
func (l *link) keepsTogether() bool {
	return l.replicaAcks == 0 && l.client.Mode() != rueidis.ClientModeCluster
}

// pipeline runs commands in order on one connection.
func (l *link) pipeline(ctx context.Context, commands rueidis.Commands) []rueidis.RedisResult {
	if l.direct.Add(1) > maxDirect {
		commands[0] = commands[0].ToPipe()
	}
	defer l.direct.Add(-1)
	return l.client.DoMulti(ctx, commands...)
}

// write runs a script, and waits for replicas if the store asks for that.
func (l *link) write(ctx context.Context, c call) (rueidis.RedisMessage, error) {
	if l.replicaAcks == 0 {
		return l.run(ctx, c)
	}
	// WAIT speaks only for its own connection, and a dedicated one is never redirected.
	connection, release := l.client.Dedicate()
	defer release()
	return l.eval(c, func(command rueidis.Completed) (rueidis.RedisMessage, error) {
		deadline, _ := ctx.Deadline()
		patience := max(time.Until(deadline).Milliseconds()/2, 1)
		replies := connection.DoMulti(ctx, command, l.client.B().Wait().Numreplicas(int64(l.replicaAcks)).Timeout(patience).Build())
		reply, err := replies[0].ToMessage()
		if err != nil {
			return reply, err
		}
		acks, err := replies[1].AsInt64()
		if err == nil && acks < int64(l.replicaAcks) {
			err = fmt.Errorf("redisstore: %d of the %d replicas required by WithReplicaAcks acknowledged the write", acks, l.replicaAcks)
		}
		return reply, err
	})
}

// writeAndInvalidate is write, and returns only once the client-side cache has
// dropped what the script changed. The server announces that on the pipeline, so
// any later reply there shows that the news has arrived.
func (l *link) writeAndInvalidate(ctx context.Context, c call) (rueidis.RedisMessage, error) {
	if l.replicaAcks > 0 {
		reply, err := l.write(ctx, c)
		if err == nil {
			_ = l.probe(ctx, c.keys[0]) // a broken pipeline takes its cache with it
		}
		return reply, err
	}
	return l.eval(c, func(command rueidis.Completed) (rueidis.RedisMessage, error) {
		return l.client.DoMulti(ctx, command.ToPipe(), l.probeCommand(c.keys[0]))[0].ToMessage()
	})
}

// probe makes one round trip on the pipeline to the server that holds key.
func (l *link) probe(ctx context.Context, key string) error {
	return l.client.Do(ctx, l.probeCommand(key)).Error()
}

func (l *link) probeCommand(key string) rueidis.Completed {
	return l.client.B().Pttl().Key(key).Build().ToPipe()
}

// eval sends the script by its name, and in full if the server does not know it.
func (l *link) eval(c call, send func(rueidis.Completed) (rueidis.RedisMessage, error)) (rueidis.RedisMessage, error) {
	keys := int64(len(c.keys))
	reply, err := send(l.client.B().Evalsha().Sha1(c.script.sha).Numkeys(keys).Key(c.keys...).Arg(c.args...).Build())
	if refusal, ok := rueidis.IsRedisErr(err); ok && refusal.IsNoScript() {
		return send(l.client.B().Eval().Script(c.script.source).Numkeys(keys).Key(c.keys...).Arg(c.args...).Build())
	}
	return reply, err
}
