package redisstore

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/tiers"
)

// keyCall gives each claim a key of its own. It rearranges order to match the call.
func (b claimBatch) keyCall(order []int) call {
	c := call{script: claimSetScript, args: append(make([]string, 0, 4), b.view.text, b.view.historyLine)}
	if b.view.hasMSetEx && len(order) > 1 {
		c.script = claimMSetExScript
	}

	if _, shared := b.longestTTL(order); !shared {
		slices.SortFunc(order, func(i, j int) int { return cmp.Compare(b.claims[j].TTL, b.claims[i].TTL) })
	}
	for rest := order; len(rest) > 0; {
		longest, _ := b.longestTTL(rest)
		count := 1
		for count < len(rest) && mayShare(b.claims[rest[count]].TTL, longest) {
			count++
		}
		c.args = append(c.args, strconv.Itoa(count), milliseconds(longest))
		rest = rest[count:]
	}

	names := b.nameBuffer(len(order))
	c.keys = append(make([]string, 0, 1+len(order)), b.keys.marker)
	for _, i := range order {
		c.keys = append(c.keys, b.name(&names, i))
	}
	return c
}

// mayShare lets claims of much the same TTL take the longest, and so one command.
func mayShare(ttl, longest time.Duration) bool { return longest-ttl <= ttl/16 }

func (b claimBatch) longestTTL(order []int) (longest time.Duration, sharedByAll bool) {
	shortest := tiers.MaxTTL
	for _, i := range order {
		shortest, longest = min(shortest, b.claims[i].TTL), max(longest, b.claims[i].TTL)
	}
	return longest, mayShare(shortest, longest)
}

func (b claimBatch) nameBuffer(claims int) textBuffer {
	return make(textBuffer, 0, claims*(len(b.keys.claim)+len(tiers.Key{})))
}

func (b claimBatch) name(names *textBuffer, i int) string {
	return names.add(append(append(*names, b.keys.claim...), b.claims[i].Key[:]...))
}

// packedCall files each claim in the set of its second and shard. It rearranges
// order to match the call.
func (b claimBatch) packedCall(order []int) call {
	// Each set's claims form a chain through next, so that no sorting is needed.
	type group struct {
		id          setID
		last, count int
		ttl         time.Duration
	}
	var next [maxBatch]uint16
	groups := make([]group, 0, min(len(order), 2*setsPerSecond))
	places := make(map[setID]int, cap(groups))
	for _, i := range order {
		id := b.keys.setOf(&b.claims[i])
		place, ok := places[id]
		if !ok {
			place, places[id] = len(groups), len(groups)
			groups = append(groups, group{id: id})
		}
		g := &groups[place]
		next[i] = uint16(g.last)
		g.last, g.count, g.ttl = i, g.count+1, max(g.ttl, b.claims[i].TTL)
	}

	c := call{
		script: claimPackedScript,
		keys:   append(make([]string, 0, 1+len(groups)), b.keys.marker),
		args:   append(make([]string, 0, 3+2*len(groups)+len(order)), b.view.text, b.view.historyLine, strconv.Itoa(setCapacity)),
	}
	text := make(textBuffer, 0, len(order)*memberSize+len(groups)*(len(b.keys.set)+24))
	order = order[:0]
	for _, g := range groups {
		c.keys = append(c.keys, text.add(b.keys.appendSetName(text, g.id)))
		c.args = append(c.args, strconv.Itoa(g.count), text.add(strconv.AppendInt(text, ceilMilliseconds(g.ttl), 10)))
		for i, left := g.last, g.count; left > 0; i, left = int(next[i]), left-1 {
			folded := member(&b.claims[i].Key)
			c.args = append(c.args, text.add(append(text, folded[:]...)))
			order = append(order, i)
		}
	}
	return c
}

// textBuffer lets a batch's strings share one allocation. It is never reused,
// since rueidis may still send a command that was abandoned.
type textBuffer []byte

// add takes the buffer with something appended, and returns that as a string.
func (t *textBuffer) add(grown []byte) string {
	added := grown[len(*t):]
	*t = grown
	return rueidis.BinaryString(added)
}

func ceilMilliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func milliseconds(d time.Duration) string { return strconv.FormatInt(ceilMilliseconds(d), 10) }
