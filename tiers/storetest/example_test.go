package storetest_test

import (
	"testing"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/memstore"
	"github.com/onceward/onceward/tiers/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) tiers.Store {
		store, err := memstore.New()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { store.Close() })
		return store
	})
}

// The suite needs a *testing.T, so it is called from a test like the one above.
func Example() {
	_ = TestConformance
}
