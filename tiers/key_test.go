package tiers_test

import (
	"crypto/sha256"
	"slices"
	"strings"
	"testing"

	"github.com/onceward/onceward/tiers"
)

// Keys are stored, so their derivation can never change.
func TestKeyIsTheDigestOfLengthPrefixedFields(t *testing.T) {
	long := strings.Repeat("x", 600)
	sum := sha256.Sum256([]byte("\x03tag\x00\x02ab\xd8\x04" + long))
	if got := tiers.NewKey("tag", "", "ab", long); got != tiers.Key(sum[:16]) {
		t.Errorf("got %x, want %x", got, sum[:16])
	}
}

func TestKeyOfAnOrdinaryRequestAllocatesNothing(t *testing.T) {
	nonce := strings.Repeat("n", 256)
	if n := testing.AllocsPerRun(100, func() { tiers.NewKey("tag", "tenant", "client", "operation", nonce) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzFieldsNeverRunTogether(f *testing.F) {
	f.Add("a:b|c", "a|b:c")
	f.Add("a|", "a")
	f.Add("\x01a", "|a")
	f.Fuzz(func(t *testing.T, one, other string) {
		a, b := strings.Split(one, "|"), strings.Split(other, "|")
		if same := tiers.NewKey(a[0], a[1:]...) == tiers.NewKey(b[0], b[1:]...); same != slices.Equal(a, b) {
			t.Errorf("%q and %q: same key is %v", a, b, same)
		}
	})
}
