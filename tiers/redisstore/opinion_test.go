package redisstore

import (
	"slices"
	"strconv"
	"testing"
)

func TestWhichSentinelIsBelieved(t *testing.T) {
	held := opinion{primary: "held", epoch: 5}
	for name, test := range map[string]struct {
		answers []opinion
		want    string
	}{
		"nobody answers": {nil, "held"},
		"one has seen a failover": {[]opinion{
			{primary: "held", epoch: 5, inMajority: true}, {primary: "new", epoch: 6}, {primary: "held", epoch: 5, inMajority: true},
		}, "new"},
		"only a cut-off one answers": {[]opinion{{primary: "old", epoch: 4}}, "held"},
		"one is behind":              {[]opinion{{primary: "old", epoch: 4, inMajority: true}, {primary: "held", epoch: 5}}, "held"},
		"all were set up anew":       {[]opinion{{primary: "new", inMajority: true}}, "new"},
		"a tie":                      {[]opinion{{primary: "a", epoch: 5}, {primary: "held", epoch: 5}, {primary: "z", epoch: 5}}, "held"},
	} {
		if got := believe(held, test.answers).primary; got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestDiscoveredSentinelsAreLimited(t *testing.T) {
	var departed []string
	for i := range 100 {
		departed = append(departed, strconv.Itoa(i))
	}
	got := acquaintances([]string{"named"}, []opinion{{sentinel: "first", peers: departed}, {sentinel: "second"}})
	if len(got) != 1+maxDiscovered || !slices.Equal(got[:3], []string{"named", "first", "second"}) {
		t.Errorf("got %v", got)
	}
}
