package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

const (
	recordVersion   = "1"
	newRecordHeader = recordVersion + ":1:"

	// A script stops taking operations once they or their answers pass this size.
	maxScriptBytes = 4 << 20
)

// verb is the letter by which records.lua knows an operation.
type verb byte

const (
	verbCreate    verb = 'c'
	verbIncrement verb = 'i'
	verbSwap      verb = 's'
	verbDelete    verb = 'd'
	verbGet       verb = 'g'
)

// recordOp is one operation of records.lua. A record that it does not need is empty.
type recordOp struct {
	verb        verb
	key         tiers.Key
	old, stored string
	ttl         time.Duration
}

func (op *recordOp) size() int { return len(op.old) + len(op.stored) }

// recordAnswer says whether an operation was done, or shows a stored record.
type recordAnswer struct {
	done, shown bool
	stored      string
	left        time.Duration
}

func (a recordAnswer) record() (tiers.Record, error) {
	version, rest, _ := strings.Cut(a.stored, ":")
	digits, value, ok := strings.Cut(rest, ":")
	count, err := strconv.ParseUint(digits, 10, 63)
	if version != recordVersion || !ok || err != nil {
		return tiers.Record{}, contract.Unavailable(fmt.Errorf("redisstore: a record is not in format version %s, which this release reads; upgrade", recordVersion))
	}
	// In its last millisecond a record is still there.
	return tiers.Record{Value: []byte(value), Count: int64(count), TTL: max(a.left, time.Nanosecond)}, nil
}

func (p *partition) sendRecords(ctx context.Context, ops []recordOp, answers []recordAnswer) error {
	for len(ops) > 0 {
		send := p.link.write
		if p.cachesRecords.Load() {
			send = p.link.writeAndInvalidate
		}
		reply, err := send(ctx, p.recordsCall(ops))
		if err != nil {
			return err
		}
		replies, err := reply.ToArray()
		if err != nil || len(replies) == 0 || len(replies) > len(ops) {
			return errBadReply
		}
		for i := range replies {
			if answers[i], err = readRecordAnswer(&replies[i]); err != nil {
				return errBadReply
			}
		}
		ops, answers = ops[len(replies):], answers[len(replies):]
	}
	return nil
}

// recordsCall takes as many of ops as fit in one script.
func (p *partition) recordsCall(ops []recordOp) call {
	mustWrite := ""
	if p.link.replicaAcks > 0 {
		mustWrite = "1"
	}
	c := call{
		script: recordsScript,
		keys:   append(make([]string, 0, 1+len(ops)), p.keys.ack),
		args:   append(make([]string, 0, 3+3*len(ops)), strconv.Itoa(maxScriptBytes), mustWrite, ""),
	}
	text := make(textBuffer, 0, len(ops)*(len(p.keys.record)+len(tiers.Key{})+8))
	verbs := make([]byte, 0, len(ops))
	for i, size := 0, 0; i < len(ops) && size < maxScriptBytes; i++ {
		op := &ops[i]
		size += op.size()
		c.keys = append(c.keys, text.add(append(append(text, p.keys.record...), op.key[:]...)))
		verbs = append(verbs, byte(op.verb))
		if op.old != "" {
			c.args = append(c.args, op.old)
		}
		if op.stored != "" {
			c.args = append(c.args, op.stored, text.add(strconv.AppendInt(text, ceilMilliseconds(op.ttl), 10)))
		}
	}
	c.args[2] = rueidis.BinaryString(verbs)
	return c
}

func readRecordAnswer(reply *rueidis.RedisMessage) (answer recordAnswer, err error) {
	if reply.IsInt64() {
		answer.done, err = reply.AsBool()
		return answer, err
	}
	parts, err := reply.ToArray()
	if err != nil || len(parts) != 2 {
		return answer, errBadReply
	}
	if answer.stored, err = parts[0].ToString(); err != nil {
		return answer, err
	}
	left, err := parts[1].AsInt64()
	answer.shown, answer.left = true, time.Duration(left)*time.Millisecond
	return answer, err
}
