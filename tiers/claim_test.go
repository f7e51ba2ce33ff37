package tiers_test

import (
	"testing"
	"time"

	"github.com/onceward/onceward/tiers"
)

func TestFencedBy(t *testing.T) {
	var never time.Time
	began := time.Unix(1_800_000_000, 0)
	lost := began.Add(time.Hour)
	const lead = 2 * time.Second
	for name, test := range map[string]struct {
		stamp, lost  time.Time
		strict, want bool
	}{
		"no loss":                  {stamp: began.Add(-time.Minute), lost: never},
		"at the fence":             {stamp: lost.Add(lead), lost: lost, want: true},
		"just past the fence":      {stamp: lost.Add(lead + 1), lost: lost},
		"no timestamp":             {stamp: never, lost: lost, want: true},
		"strict at the start":      {stamp: began.Add(lead), lost: never, strict: true, want: true},
		"strict after the start":   {stamp: began.Add(lead + 1), lost: never, strict: true},
		"strict with a later loss": {stamp: lost, lost: lost, strict: true, want: true},
	} {
		claim := tiers.Claim{Timestamp: test.stamp, Lead: lead, Strict: test.strict}
		if got := claim.FencedBy(began, test.lost); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
