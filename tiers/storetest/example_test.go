package storetest_test

import (
	"fmt"
	"testing"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/memstore"
	"github.com/onceward/onceward/tiers/storetest"
)

func newStore(t *testing.T) tiers.Store {
	store, err := memstore.New() // your store here
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

// A store's package needs only `func TestConformance(t *testing.T) { storetest.Run(t, newStore) }`.
// An example is given no *testing.T, so this one starts the test itself.
func ExampleRun() {
	conformance := func(t *testing.T) { storetest.Run(t, newStore) }
	everyName := func(_, _ string) (bool, error) { return true, nil }
	fmt.Println("passed:", testing.RunTests(everyName, []testing.InternalTest{{Name: "TestConformance", F: conformance}}))
}
