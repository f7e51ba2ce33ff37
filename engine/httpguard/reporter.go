package httpguard

import (
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/onceward/onceward/engine"
)

// reporter sends one middleware's events to its observers and its log.
type reporter struct {
	guard     string
	logger    *slog.Logger
	observers []func(Event)

	// tallies maps each eventKind to its *eventTally.
	tallies sync.Map
}

// eventKind is throttled by itself, so that a flood of one hides no other.
type eventKind struct {
	action Action
	reason string
}

type eventTally struct {
	total atomic.Uint64
	lines rate.Sometimes
}

var logMessages = map[Action]string{
	ActionRefused:    "httpguard: refused a request",
	ActionReported:   "httpguard: would have refused a request",
	ActionFailedOpen: "httpguard: passed a request unchecked",
	ActionReplayed:   "httpguard: answered a request that was handled before",
}

func (p *reporter) passed(r *http.Request, identity Identity) {
	p.observe(r, &Event{Action: ActionPassed, Reason: engine.OutcomeAccepted.String(), Identity: identity})
}

func (p *reporter) replayed(r *http.Request, identity Identity) {
	p.report(r, slog.LevelDebug, Event{Action: ActionReplayed, Reason: engine.OutcomeReplay.String(), Identity: identity})
}

// observe completes the event and shows it to the observers.
func (p *reporter) observe(r *http.Request, event *Event) {
	event.Guard = p.guard
	if event.Identity == (Identity{}) {
		event.Identity, _ = IdentityFrom(r.Context())
	}
	for _, observe := range p.observers {
		observe(*event)
	}
}

// report observes an event, and logs the first ten of its kind and then one a second.
func (p *reporter) report(r *http.Request, level slog.Level, event Event) {
	p.observe(r, &event)
	if !p.logger.Enabled(r.Context(), level) {
		return
	}
	kind := eventKind{event.Action, event.Reason}
	entry, found := p.tallies.Load(kind)
	if !found {
		entry, _ = p.tallies.LoadOrStore(kind, &eventTally{lines: rate.Sometimes{First: 10, Interval: time.Second}})
	}
	tally := entry.(*eventTally)
	total := tally.total.Add(1)

	// The line is written outside Do, whose lock would queue requests behind the logger.
	due := false
	tally.lines.Do(func() { due = true })
	if !due {
		return
	}
	// The route's pattern stands in for the URL, which may hold a token.
	p.logger.LogAttrs(r.Context(), level, logMessages[event.Action],
		slog.String("guard", event.Guard), slog.String("reason", event.Reason), slog.Uint64("total", total),
		slog.String("tenant", event.Identity.Tenant), slog.String("client", event.Identity.Client),
		slog.String("route", r.Pattern), slog.String("remote", r.RemoteAddr), slog.Any("error", event.Err))
}
