package idempotency

import (
	"errors"
	"slices"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers"
)

// Match these with errors.Is.
var (
	// ErrInProgress means that another call holds the key. Retry later.
	ErrInProgress = errors.New("idempotency: the operation is in progress; retry later")

	// ErrMismatch means that the key was first used with another fingerprint.
	ErrMismatch = errors.New("idempotency: the key was used for a different request; give each request its own")

	// ErrOutcomeUnknown means that an earlier run failed or died, and may have
	// taken effect.
	ErrOutcomeUnknown = errors.New("idempotency: the outcome of an earlier run is unknown; find out what it did, then Resolve or Forget the key")

	// ErrNotKept means that the operation succeeded, but its result was too large
	// or could not be encoded. No policy runs it again.
	ErrNotKept = errors.New("idempotency: the operation succeeded but its result could not be kept")

	// ErrLeaseLost is the cause of a run's cancelled context, and its
	// Result.SaveErr if the key has passed to someone else.
	ErrLeaseLost = errors.New("idempotency: the lease on the key was lost")

	// ErrNotFound means that there is no operation to resolve under the key.
	ErrNotFound = errors.New("idempotency: no operation has this key")

	// ErrNotApplied matches every error from NotApplied, and can be returned in
	// place of one.
	ErrNotApplied error = &notApplied{cause: errors.New("idempotency: the operation was not applied")}

	// ErrMalformed means that an argument is missing or too large.
	ErrMalformed = engine.ErrMalformed

	// ErrUnavailable means that the store gave no answer that can be trusted.
	ErrUnavailable = tiers.ErrUnavailable
)

// NotApplied marks err as a failure that certainly had no effect, which frees the
// key for a retry. A timeout is no such failure. NotApplied(nil) is nil.
//
// The mark frees one key only: an outer operation that passes on the error of an
// inner Do must mark it again. An error that wraps several, as from errors.Join,
// frees the key only if all of them are marked, or if it is marked as a whole.
func NotApplied(err error) error {
	if err == nil {
		return nil
	}
	return &notApplied{cause: err}
}

type notApplied struct {
	cause error
	used  bool // hides the marks that it wraps
}

func (e *notApplied) Error() string        { return e.cause.Error() }
func (e *notApplied) Unwrap() error        { return e.cause }
func (e *notApplied) Is(target error) bool { return target == ErrNotApplied }

// freesKey cannot use errors.As, which is content with one marked branch of several.
func freesKey(err error) bool {
	switch err := err.(type) { //nolint:errorlint // this is the walk
	case *notApplied:
		return !err.used
	case interface{ Unwrap() error }:
		return freesKey(err.Unwrap())
	case interface{ Unwrap() []error }:
		causes := err.Unwrap()
		return len(causes) > 0 && !slices.ContainsFunc(causes, func(cause error) bool { return !freesKey(cause) })
	default:
		return false
	}
}

// useMark keeps err from freeing the key of an enclosing operation.
func useMark(err error) error {
	if !freesKey(err) {
		return err
	}
	return &notApplied{cause: err, used: true}
}
