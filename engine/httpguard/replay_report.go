package httpguard

import (
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// eventReporter sends one middleware's events to its observers and its log.
type eventReporter struct {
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

func (c *config) newEventReporter(guard string) *eventReporter {
	return &eventReporter{guard: guard, logger: c.logger, observers: c.observers}
}

func (p *eventReporter) report(r *http.Request, action Action, identity Identity, err error) {
	event := Event{Guard: p.guard, Action: action, Reason: reasonFor(err), Err: err, Identity: identity}
	for _, observe := range p.observers {
		observe(event)
	}
	if action != ActionPassed {
		p.log(r, event)
	}
}

func (p *eventReporter) log(r *http.Request, event Event) {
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
	level, message := slog.LevelWarn, "httpguard: refused a request"
	switch event.Action {
	case ActionReported:
		message = "httpguard: would have refused a request"
	case ActionFailedOpen:
		level, message = slog.LevelError, "httpguard: passed a request unchecked"
	case ActionAcknowledged:
		level, message = slog.LevelInfo, "httpguard: acknowledged an event that was handled before"
	}
	// The route's pattern stands in for the URL, which may hold a token.
	p.logger.LogAttrs(r.Context(), level, message,
		slog.String("guard", event.Guard), slog.String("reason", event.Reason), slog.Uint64("total", total),
		slog.String("tenant", event.Identity.Tenant), slog.String("client", event.Identity.Client),
		slog.String("route", r.Pattern), slog.String("remote", r.RemoteAddr), slog.Any("error", event.Err))
}
