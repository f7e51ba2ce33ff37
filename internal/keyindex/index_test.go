package keyindex

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestIndexMatchesAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// Few distinct hashes, some at the very end, force collisions and wrapping.
	hashes := []uint64{0, 1 << 32, ^uint64(0), ^uint64(0) - 1<<32}
	for range 30 {
		hashes = append(hashes, random.Uint64())
	}
	var index Index
	model := make(map[uint32]uint64)
	for step := range 10_000 {
		position, other := random.Uint32N(60), random.Uint32N(60)
		hash, used := model[position]
		_, otherUsed := model[other]
		switch {
		case len(model)+1 >= index.Slots() || step%50 == 0:
			index.Resize(len(model) + 2 + random.IntN(20))
		case !used:
			model[position] = hashes[random.IntN(len(hashes))]
			index.Insert(model[position], position)
		case otherUsed:
			index.Delete(hash, position)
			delete(model, position)
		default:
			index.Move(hash, position, other)
			delete(model, position)
			model[other] = hash
		}

		found := 0
		for _, hash := range hashes {
			for position := range index.Candidates(hash) {
				if want, ok := model[position]; !ok || want != hash {
					t.Fatalf("step %d: position %d is filed under the wrong hash", step, position)
				}
				found++
			}
		}
		if found != len(model) {
			t.Fatalf("step %d: found %d positions; want %d", step, found, len(model))
		}
	}
}

func TestEmptyIndexHasNoCandidates(t *testing.T) {
	if got := slices.Collect(new(Index).Candidates(1)); got != nil {
		t.Errorf("candidates = %v", got)
	}
}

func TestHashDependsOnTheSeedAndEveryByte(t *testing.T) {
	seen := make(map[uint64]bool)
	for _, seed := range []Seed{NewSeed(), NewSeed()} {
		for i := range 16 {
			var key [16]byte
			key[i] = 1
			seen[seed.Hash(key)] = true
		}
	}
	if len(seen) != 32 {
		t.Errorf("32 inputs gave %d hashes", len(seen))
	}
}
