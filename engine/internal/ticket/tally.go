package ticket

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers"
)

// Tally counts the answers given to bearers. It is safe for concurrent use.
type Tally struct {
	Accepted, Replays, Fenced, Unavailable, Refused atomic.Uint64
}

// Count returns its argument.
func (t *Tally) Count(answer error) error {
	switch {
	case answer == nil:
		t.Accepted.Add(1)
	case errors.Is(answer, engine.ErrReplay):
		t.Replays.Add(1)
	case errors.Is(answer, engine.ErrFenced):
		t.Fenced.Add(1)
	case errors.Is(answer, tiers.ErrUnavailable):
		t.Unavailable.Add(1)
	default:
		t.Refused.Add(1)
	}
	return answer
}

const maxNameSize = 4096

// CheckName bounds a name that a ticket is bound to.
func CheckName(field, name string) error {
	if len(name) > maxNameSize {
		return fmt.Errorf("%w: the %s is %d bytes; the limit is %d", engine.ErrMalformed, field, len(name), maxNameSize)
	}
	return nil
}
