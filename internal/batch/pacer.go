package batch

import "time"

const (
	// Two batches keep a nearby server busy while the client prepares the next.
	// More would only make them smaller.
	minInFlight = 2

	// A link earns one slot for each slotTime of its round trip.
	slotTime = 50 * time.Microsecond
)

// pacer decides how many batches may be in flight: few on a fast link, where
// large batches save CPU, and many on a slow one, where waiting for a slot would
// cost a second round trip.
type pacer struct {
	max      int
	inFlight int
	lastSent time.Time

	// The quickest recent batch measures the link; slower ones measure load.
	roundTrip time.Duration
}

// admit takes a slot if one is free.
func (p *pacer) admit() bool {
	slots := min(max(int(p.roundTrip/slotTime), minInFlight), p.max)
	if p.roundTrip == 0 {
		slots = p.max // the link may be slow
	}
	if p.inFlight >= slots {
		return false
	}
	// Half the slots serve bursts. The rest are spread over the round trip, or
	// steady traffic would spend them all at once and then wait for the replies.
	now := time.Now()
	if p.inFlight >= max(slots/2, minInFlight) && now.Sub(p.lastSent) < 2*p.roundTrip/time.Duration(slots) {
		return false
	}
	p.inFlight++
	p.lastSent = now
	return true
}

// release frees a slot. A failure says nothing about the link: it may be instant.
func (p *pacer) release(took time.Duration, answered bool) {
	p.inFlight--
	switch {
	case !answered:
	case p.roundTrip == 0 || took < p.roundTrip:
		p.roundTrip = took
	case took > 4*p.roundTrip:
		// Creep up, in case the link itself has become slower.
		p.roundTrip += p.roundTrip/1024 + 1
	}
}
