package nonce

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

const (
	linkPrefix = "c1."

	minSeedSize    = 16
	maxChainLength = 1 << 24

	// checkpointEvery trades memory for the hashes that one Link costs.
	checkpointEvery = 256
)

// ErrChainEnded means that every link has been used. Enroll a new chain.
var ErrChainEnded = errors.New("nonce: the chain has no more links")

// link is one value of a chain.
type link [sha256.Size]byte

// previous returns the link that is revealed just before this one.
func (l link) previous() link { return sha256.Sum256(l[:]) }

func (l link) format() string { return linkPrefix + hex.EncodeToString(l[:]) }

func parseLink(text string) (l link, err error) {
	digits, versioned := strings.CutPrefix(text, linkPrefix)
	if !versioned {
		return l, fmt.Errorf("%w: the link does not begin with the format version %q", ErrMalformed, linkPrefix)
	}
	if len(digits) == hex.EncodedLen(len(l)) && digits == strings.ToLower(digits) {
		if _, err := hex.Decode(l[:], []byte(digits)); err == nil {
			return l, nil
		}
	}
	return link{}, fmt.Errorf("%w: the link is not %q and 64 lower-case hexadecimal digits", ErrMalformed, linkPrefix)
}

// Chain is a device's side of a hash chain. Its last link is the SHA-256 of the
// seed, and each earlier one is the SHA-256 of the 32 bytes of the next. As text a
// link is "c1." and those bytes in lower-case hexadecimal.
//
// A Chain is safe for concurrent use. It does not count: the device keeps the seed,
// the length and the number of its next link.
type Chain struct {
	length      int
	checkpoints []link // counted from the last link
	commitment  link
}

// NewChain returns a chain of up to 16,777,216 links. The seed is secret, has at
// least 16 random bytes, and must never serve for another chain.
func NewChain(seed []byte, length int) (*Chain, error) {
	if len(seed) < minSeedSize {
		return nil, fmt.Errorf("nonce: the seed is %d bytes; give at least %d from crypto/rand", len(seed), minSeedSize)
	}
	if length < 1 || length > maxChainLength {
		return nil, fmt.Errorf("nonce: the length is %d; give 1 to %d", length, maxChainLength)
	}
	c := &Chain{length: length}
	l := link(sha256.Sum256(seed))
	for hashes := range length {
		if hashes%checkpointEvery == 0 {
			c.checkpoints = append(c.checkpoints, l)
		}
		l = l.previous()
	}
	c.commitment = l
	return c, nil
}

// Commitment returns link zero, for [ChainVerifier.Enroll].
func (c *Chain) Commitment() string { return c.commitment.format() }

// Link returns link n, counting from one, or ErrChainEnded past the last. Reveal
// links in order: whoever sees one can work out all the earlier ones.
func (c *Chain) Link(n int) (string, error) {
	if n < 1 {
		return "", fmt.Errorf("%w: link %d was asked for; the first is 1", ErrMalformed, n)
	}
	if n > c.length {
		return "", ErrChainEnded
	}
	hashes := c.length - n
	l := c.checkpoints[hashes/checkpointEvery]
	for range hashes % checkpointEvery {
		l = l.previous()
	}
	return l.format(), nil
}
