package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/onceward/onceward/internal/ledger"
)

var errMoving = fmt.Errorf("%w: the tenant is moving from a store that this engine cannot reach; name it in Policy.PreviousStore", ErrFenced)

// leg is one store in which a request must be claimed.
type leg struct {
	*backend
	terms ledger.Terms
}

// widest returns the largest limits among the store's engines, given this one's.
func (l *leg) widest(own Window) Window {
	if l.ledger == nil {
		return own
	}
	return Window(l.terms.Widest())
}

// covers reports whether the store still holds any earlier claim of a request of this age.
func (l *leg) covers(v *validation, age time.Duration) bool {
	if l.ledger == nil {
		return age <= v.policy.Window.MaxAge
	}
	return l.terms.Covers(v.Timestamp, age)
}

// route finds the stores that must agree to the request, and their terms.
func (e *Engine) route(ctx context.Context, v *validation) {
	v.arrived.Note(v.Timestamp)
	if e.home.ledger == nil {
		return
	}
	if err := e.findLegs(ctx, v); err != nil {
		v.tier = TierStore
		v.refuse(err)
	}
}

func (e *Engine) findLegs(ctx context.Context, v *validation) (err error) {
	now, window := v.arrived.Wall, ledger.Window(v.policy.Window)
	own, err := v.own.ledger.ID(ctx)
	if err != nil {
		return err
	}
	home, err := e.home.ledger.ID(ctx)
	if err != nil {
		return err
	}
	// Another handle on the home store must share the home's copy of the ledger.
	book := v.own.ledger
	if own == home {
		book = e.home.ledger
	}
	if v.own.terms, err = book.Terms(ctx, now, v.Tenant, window); err != nil || own == home && v.own.terms.Unmoved() {
		return err
	}
	route, err := e.home.ledger.Route(ctx, now, v.Tenant, window, own, v.Timestamp)
	if err != nil {
		return err
	}
	if route.Forgotten {
		return ErrFenced
	}
	for _, id := range route.Others {
		other := leg{}
		if other.backend, err = e.reach(ctx, v, id); err != nil {
			return err
		}
		if other.terms, err = other.ledger.Terms(ctx, now, v.Tenant, window); err != nil {
			return err
		}
		v.others = append(v.others, other)
	}
	return nil
}

// reach returns a backend for a store that the tenant is moving from.
func (e *Engine) reach(ctx context.Context, v *validation, id ledger.StoreID) (*backend, error) {
	if v.policy.PreviousStore != nil {
		previous, err := e.backendFor(v.policy.PreviousStore, v.arrived)
		if err != nil {
			return nil, err
		}
		if previousID, err := previous.ledger.ID(ctx); err != nil || previousID == id {
			return previous, err
		}
	}
	if b := e.backendWithID(id); b != nil {
		return b, nil
	}
	return nil, errMoving
}
