package tiers

import (
	"crypto/sha256"
	"encoding/binary"
)

// Key identifies a claim or a record. It is a digest, so no user text reaches a store.
type Key [16]byte

// NewKey returns the first 128 bits of SHA-256 over the tag and the fields, each
// preceded by its length as a uvarint, so that no field can run into its
// neighbour. The tag keeps features apart; Onceward's own begin with "onceward/".
func NewKey(tag string, fields ...string) Key {
	// Ordinary requests fit, which keeps the buffer off the heap.
	var stack [512]byte
	input := appendField(stack[:0], tag)
	for _, field := range fields {
		input = appendField(input, field)
	}
	sum := sha256.Sum256(input)
	return Key(sum[:len(Key{})])
}

func appendField(input []byte, field string) []byte {
	return append(binary.AppendUvarint(input, uint64(len(field))), field...)
}
