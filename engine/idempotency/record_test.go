package idempotency

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/memstore"
)

type sample struct {
	key   tiers.Key
	value []byte
	state string // also the request's key
}

func readSamples(t testing.TB) (samples []sample) {
	text, err := os.ReadFile("testdata/records-v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		key, keyErr := hex.DecodeString(fields[0])
		value, valueErr := hex.DecodeString(fields[1])
		if err := errors.Join(keyErr, valueErr); err != nil {
			t.Fatal(err)
		}
		samples = append(samples, sample{tiers.Key(key), value, fields[2]})
	}
	return samples
}

func keeperHolding(t *testing.T, s sample) *Keeper {
	store, err := memstore.New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	if _, _, err := store.Create(t.Context(), s.key, s.value, 25*time.Hour); err != nil {
		t.Fatal(err)
	}
	keeper, err := New(store)
	if err != nil {
		t.Fatal(err)
	}
	return keeper
}

func TestVersion1RecordsOpen(t *testing.T) {
	for _, s := range readSamples(t) {
		keeper := keeperHolding(t, s)
		status, err := keeper.Inspect(t.Context(), "shop", s.state)
		if err != nil || status.State.String() != s.state {
			t.Errorf("%s: got %+v, %v", s.state, status, err)
		}
		if status.State == Done {
			result, err := keeper.Do(t.Context(), Request{Scope: "shop", Key: s.state, Fingerprint: []byte("amount=10")}, forbidden(t))
			if err != nil || string(result.Value) != "receipt 7" {
				t.Errorf("got %+v, %v", result, err)
			}
		}
	}
}

func TestUnreadableRecordsRunNothing(t *testing.T) {
	s := readSamples(t)[0]
	for _, bad := range []struct {
		value []byte
		want  string
	}{
		{append([]byte{2}, s.value[1:]...), "format version 2"},
		{s.value[:headerSize-1], "damaged"},
		{append([]byte{1, 9}, s.value[2:]...), "damaged"},
	} {
		s.value = bad.value
		_, err := keeperHolding(t, s).Do(t.Context(), Request{Scope: "shop", Key: s.state, Rerun: true}, forbidden(t))
		if err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("got %v; want %q", err, bad.want)
		}
	}
}

func forbidden(t *testing.T) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) {
		t.Error("the work ran")
		return nil, nil
	}
}

func FuzzDecode(f *testing.F) {
	for _, s := range readSamples(f) {
		f.Add(s.value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if r, err := decode(value); err == nil && !bytes.Equal(r.encode(), value) {
			t.Fatalf("%x came back as %x", value, r.encode())
		}
	})
}
