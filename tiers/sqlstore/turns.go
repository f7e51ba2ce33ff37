package sqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/batch"
	"github.com/onceward/onceward/internal/sqldb"
	"github.com/onceward/onceward/tiers"
)

// maxUnbatched keeps a crowd of callers from opening a connection each.
const maxUnbatched = 8

// turns admits the calls that run outside a batch. Those that write one key go one
// by one, so a busy or locked key occupies a single connection.
type turns struct {
	connections sqldb.Gate
	maxCalls    int

	mu    sync.Mutex
	calls int
	keys  map[tiers.Key]*line
}

type line struct {
	gate  sqldb.Gate
	calls int
}

func newTurns(maxCalls int) *turns {
	return &turns{connections: make(sqldb.Gate, maxUnbatched), maxCalls: maxCalls, keys: map[tiers.Key]*line{}}
}

func (t *turns) join(key tiers.Key) (*line, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls >= t.maxCalls {
		return nil, batch.ErrFull
	}
	l := t.keys[key]
	if l == nil {
		l = &line{gate: make(sqldb.Gate, 1)}
		t.keys[key] = l
	}
	t.calls++
	l.calls++
	return l, nil
}

func (t *turns) leave(key tiers.Key, l *line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls--
	if l.calls--; l.calls == 0 {
		delete(t.keys, key)
	}
}

// busy reports whether a call is waiting for the key, or working on it.
func (t *turns) busy(key tiers.Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.keys[key] != nil
}

type access bool

const (
	reading access = false
	writing access = true
)

// alone runs attempt outside any batch until it is not contended. Between attempts it
// holds no connection, so waiting for one key delays no other.
func (s *Store) alone(ctx context.Context, deadline time.Time, key tiers.Key, mode access, attempt func(context.Context) error) error {
	if err := s.admit(ctx); err != nil {
		return err
	}
	line, err := s.turns.join(key)
	if err != nil {
		return err
	}
	defer s.turns.leave(key, line)

	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if mode == writing {
		if err := line.gate.Enter(ctx); err != nil {
			return sqldb.Unreachable(ctx, err)
		}
		defer line.gate.Leave()
	}
	return sqldb.Unreachable(ctx, s.db.Retry(ctx, func() error {
		if err := s.turns.connections.Enter(ctx); err != nil {
			return err
		}
		defer s.turns.connections.Leave()
		if err := s.admit(ctx); err != nil {
			return err
		}
		return attempt(ctx)
	}))
}

func (s *Store) deadline() time.Time { return time.Now().Add(s.timeout) }
