package redisstore

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/tiers"
)

// claimVersion is the value of a claim's key, as the scripts write it too.
const claimVersion = "1"

// One replay fails a whole MSETEX and costs its batch a second round trip, so
// this many of the next batches go straight to the script.
const scriptedAfterReplay = 32

// sendPlain tries to win a whole batch with one command, which costs the server
// less than a script. The marker is read just after the write, on the same
// connection, and so shows any loss that came before it.
//
// Unless it decides the batch or fails, it has written nothing.
func (p *partition) sendPlain(ctx context.Context, claims []tiers.Claim, results []tiers.Result) (decided bool, err error) {
	b, client := claimBatch{keys: &p.keys, view: p.view.Load(), claims: claims, results: results}, p.link.client
	if !p.link.keepsTogether() || claims[0].PerTimestamp {
		return false, nil
	}
	if len(claims) > 1 && (!b.view.hasMSetEx || p.scripted.Load() > 0 && p.scripted.Add(-1) >= 0) {
		return false, nil
	}
	open, packed := b.sift()
	write, ok := b.plainWrite(client.B(), open)
	if !ok || len(packed) > 0 {
		return false, nil
	}

	commands := append(make(rueidis.Commands, 0, 3), write, client.B().Get().Key(p.keys.marker).Build())
	if b.view.historyLine != "" {
		commands = append(commands, client.B().Info().Section(glanceSections...).Build())
	}
	replies := p.link.pipeline(ctx, commands)
	if written, err := replies[0].AsBool(); err != nil && !rueidis.IsRedisNil(err) {
		return false, err
	} else if !written {
		p.scripted.Store(scriptedAfterReplay)
		return false, nil // the script finds out which keys are held, and for how long
	}

	// A reply that failed reads as empty, which no view matches.
	text, _ := replies[1].ToString()
	info, _ := replies[len(replies)-1].ToString()
	if text != b.view.text || !strings.Contains(info, b.view.historyLine) {
		// Only a view taken after the write is sure to cover the loss.
		if err := p.exclusively(ctx, func() error { return p.reconcile(ctx) }); err != nil {
			return false, err
		}
		b.view = p.view.Load()
	}
	for _, i := range open {
		results[i].Outcome = tiers.Won
		if claims[i].FencedBy(b.view.born, b.view.lost) {
			results[i].Outcome = tiers.Fenced
		}
	}
	return true, nil
}

// plainWrite returns a command that sets all of the keys or none, if their TTLs allow one.
func (b claimBatch) plainWrite(builder rueidis.Builder, open []int) (_ rueidis.Completed, ok bool) {
	if len(open) == 0 {
		return rueidis.Completed{}, false
	}
	ttl, shared := b.longestTTL(open)
	if !shared {
		return rueidis.Completed{}, false
	}
	names := b.nameBuffer(len(open))
	if len(open) == 1 {
		return builder.Set().Key(b.name(&names, open[0])).Value(claimVersion).Nx().PxMilliseconds(ceilMilliseconds(ttl)).Build(), true
	}
	command := builder.Arbitrary("MSETEX", strconv.Itoa(len(open)))
	for _, i := range open {
		command = command.Args(b.name(&names, i), claimVersion)
	}
	return command.Args("NX", "PX", milliseconds(ttl)).Build(), true
}
