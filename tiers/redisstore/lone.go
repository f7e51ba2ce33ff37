package redisstore

import (
	"context"
	"strings"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/tiers"
)

// claimVersion is the value of a claim's key, as the scripts write it too.
const claimVersion = "1"

// sendLone claims one key with plain commands, since starting a script would
// cost the server more than the claim. The marker is read just after the write,
// on the same connection, and so shows any loss that came before it.
//
// Unless it answers or fails, it has written nothing.
func (p *partition) sendLone(ctx context.Context, claim *tiers.Claim) (tiers.Outcome, error) {
	seen, client := p.view.Load(), p.link.client
	if claim.FencedBy(seen.born, seen.lost) {
		return tiers.Fenced, nil
	}
	commands := append(make(rueidis.Commands, 0, 3),
		client.B().Set().Key(p.keys.claim+string(claim.Key[:])).Value(claimVersion).Nx().PxMilliseconds(ceilMilliseconds(claim.TTL)).Build(),
		client.B().Get().Key(p.keys.marker).Build())
	if seen.historyLine != "" {
		commands = append(commands, client.B().Info().Section(glanceSections...).Build())
	}
	replies := p.link.pipeline(ctx, commands)
	if err := replies[0].Error(); rueidis.IsRedisNil(err) {
		return 0, nil // the script finds out how long the key has left
	} else if err != nil {
		return 0, err
	}

	// A reply that failed reads as empty, which no view matches.
	text, _ := replies[1].ToString()
	info, _ := replies[len(replies)-1].ToString()
	if text != seen.text || !strings.Contains(info, seen.historyLine) {
		// Only a view taken after the write is sure to cover the loss.
		if err := p.exclusively(ctx, func() error { return p.reconcile(ctx) }); err != nil {
			return 0, err
		}
		if seen = p.view.Load(); claim.FencedBy(seen.born, seen.lost) {
			return tiers.Fenced, nil
		}
	}
	return tiers.Won, nil
}
