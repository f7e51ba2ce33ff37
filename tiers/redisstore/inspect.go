package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

// unknown stands in the marker for what INFO did not tell.
const unknown = "-"

var (
	glanceSections = []string{"replication"}
	allSections    = []string{"replication", "server", "memory", "stats"}
)

// server is what a server said about itself.
type server struct {
	now       int64 // Unix milliseconds
	hasMSetEx bool

	replID, runID string
	replica       bool
	promoted      bool // it remembers an earlier replication id

	maxMemory, policy string
	evicted           uint64
}

func (s server) identified() bool { return s.replID != unknown }

// historyLine is the line of INFO by which a script knows this server's history.
func (s server) historyLine() string {
	if !s.identified() {
		return ""
	}
	return "master_replid:" + s.replID
}

var errReplica = errors.New("redisstore: the server is a replica; connect to the primary")

// unfitError is a fault of configuration, which waiting does not cure.
type unfitError struct{ error }

func unfit(format string, details ...any) error {
	return unfitError{fmt.Errorf("redisstore: "+format, details...)}
}

// inspect reads the marker's text, empty if there is none, and the server's state
// in one atomic step.
func (p *partition) inspect(ctx context.Context, sections []string) (string, server, error) {
	if p.config.withoutInfo {
		sections = nil
	}
	reply, err := p.link.run(ctx, call{inspectScript, []string{p.keys.marker}, sections})
	if refusal, ok := rueidis.IsRedisErr(err); ok && strings.HasPrefix(refusal.Error(), "NOINFO") {
		return "", server{}, unfit("INFO is denied, and without it failover and eviction go unseen; allow it, or use WithoutInfo")
	}
	if err != nil {
		return "", server{}, err
	}
	parts, err := reply.AsStrSlice()
	if err != nil || len(parts) != 4 {
		return "", server{}, errBadReply
	}
	s := parseInfo(parts[3])
	s.hasMSetEx = parts[2] != ""
	if s.now, err = strconv.ParseInt(parts[1], 10, 64); err != nil {
		return "", server{}, errBadReply
	}
	if s.replica {
		return "", s, errReplica
	}
	return parts[0], s, nil
}

func parseInfo(info string) server {
	s := server{replID: unknown, runID: unknown}
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
			continue // the marker could not hold it
		}
		switch name {
		case "master_replid":
			s.replID = value
		case "master_replid2":
			s.promoted = strings.Trim(value, "0") != ""
		case "run_id":
			s.runID = value
		case "role":
			s.replica = value != "master"
		case "maxmemory":
			s.maxMemory = value
		case "maxmemory_policy":
			s.policy = value
		case "evicted_keys":
			s.evicted, _ = strconv.ParseUint(value, 10, 64)
		}
	}
	return s
}

// admit refuses a server on which a loss could go unseen.
func (c *config) admit(s server) error {
	switch {
	case c.withoutInfo:
		return nil
	case !s.identified() || s.runID == unknown:
		return unfit("INFO has no master_replid or run_id, so a failover would go unseen; to accept that, use WithoutInfo")
	case c.evictionAllowed || s.maxMemory == "0" || s.policy == "noeviction":
		return nil
	case s.policy == "":
		return unfit("INFO has no maxmemory_policy, so the server may evict live nonces; to accept that, use WithEvictionAllowed")
	default:
		return unfit("maxmemory-policy is %s, which can evict live nonces; set noeviction, or accept the risk with WithEvictionAllowed", s.policy)
	}
}
