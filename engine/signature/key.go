package signature

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"hash"
	"log/slog"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/httpfield"
)

const (
	algorithmHMAC    = "hmac-sha256"
	algorithmEd25519 = "ed25519"

	minSecretBytes = 32
	maxKeyIDBytes  = 256
)

// Key signs or verifies requests. Its material decides the algorithm: a Secret
// for hmac-sha256, or a PrivateKey or PublicKey for ed25519. Printing or logging
// a Key shows only its ID.
type Key struct {
	// ID is sent as keyid: 1 to 256 printable ASCII characters.
	ID string

	// Tenant and Client say whose key this is. A verifier needs Client; Tenant is
	// optional. Nonces are spent per tenant and client, so a key that replaces
	// another must keep both.
	Tenant, Client string

	// Secret is at least 32 random bytes.
	Secret []byte

	// PrivateKey signs. A verifier needs only the PublicKey.
	PrivateKey ed25519.PrivateKey
	PublicKey  ed25519.PublicKey

	// NotAfter is when verifiers stop accepting the key. Zero means never.
	NotAfter time.Time
}

// Format keeps the key's material out of anything that package fmt prints.
func (k Key) Format(state fmt.State, _ rune) { fmt.Fprintf(state, "signature.Key(%q)", k.ID) }

// LogValue keeps the key's material out of logs.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.ID) }

func (k Key) check() error {
	if k.ID == "" || len(k.ID) > maxKeyIDBytes || !httpfield.Printable(k.ID) {
		return fmt.Errorf("a key's ID must be 1 to %d printable ASCII characters", maxKeyIDBytes)
	}
	var fault string
	switch secret, private, public := len(k.Secret), len(k.PrivateKey), len(k.PublicKey); {
	case secret+private+public == 0:
		fault = "has no material; set Secret, PrivateKey or PublicKey"
	case secret > 0 && private+public > 0:
		fault = "has both a Secret and an ed25519 key; keep one"
	case secret > 0 && secret < minSecretBytes:
		fault = fmt.Sprintf("has a Secret of %d bytes; use at least %d random bytes", secret, minSecretBytes)
	case private > 0 && private != ed25519.PrivateKeySize:
		fault = fmt.Sprintf("has a PrivateKey of %d bytes, not 64; expand a seed with ed25519.NewKeyFromSeed", private)
	case public > 0 && public != ed25519.PublicKeySize:
		fault = fmt.Sprintf("has a PublicKey of %d bytes, not 32; decode PEM or DER with package x509", public)
	case private > 0 && public > 0 && !k.PublicKey.Equal(k.PrivateKey.Public()):
		fault = "has a PublicKey that does not belong to its PrivateKey"
	default:
		return nil
	}
	return fmt.Errorf("key %q %s", k.ID, fault)
}

// readyKey is a checked, private copy of a Key.
type readyKey struct {
	Key

	// macs saves deriving the HMAC pads for each request. It is nil for ed25519.
	macs *sync.Pool
}

func prepare(key Key) (*readyKey, error) {
	if err := key.check(); err != nil {
		return nil, err
	}
	ready := &readyKey{Key: key.clone()}
	if len(key.PrivateKey) > 0 {
		ready.PublicKey = ready.PrivateKey.Public().(ed25519.PublicKey)
	}
	if secret := ready.Secret; len(secret) > 0 {
		ready.macs = &sync.Pool{New: func() any { return &mac{Hash: hmac.New(sha256.New, secret)} }}
	}
	return ready, nil
}

func prepareToSign(key Key) (*readyKey, error) {
	ready, err := prepare(key)
	if err == nil && len(key.Secret)+len(key.PrivateKey) == 0 {
		return nil, fmt.Errorf("key %q has only a PublicKey; signing needs the PrivateKey", key.ID)
	}
	return ready, err
}

func prepareToVerify(key Key) (*readyKey, error) {
	ready, err := prepare(key)
	if err == nil && key.Client == "" {
		return nil, fmt.Errorf("key %q has no Client; name its owner, so that callers never share a scope", key.ID)
	}
	return ready, err
}

func (k Key) clone() Key {
	k.Secret, k.PrivateKey, k.PublicKey = bytes.Clone(k.Secret), bytes.Clone(k.PrivateKey), bytes.Clone(k.PublicKey)
	return k
}

func (k *readyKey) algorithm() string {
	if k.macs != nil {
		return algorithmHMAC
	}
	return algorithmEd25519
}

type mac struct {
	hash.Hash
	sum [sha256.Size]byte
}

func (m *mac) of(message []byte) []byte {
	m.Reset()
	m.Write(message)
	return m.Sum(m.sum[:0])
}

// appendSignature appends the signature of base to dst.
func (k *readyKey) appendSignature(dst, base []byte) []byte {
	if k.macs == nil {
		return append(dst, ed25519.Sign(k.PrivateKey, base)...)
	}
	m := k.macs.Get().(*mac)
	defer k.macs.Put(m)
	return append(dst, m.of(base)...)
}

func (k *readyKey) verifies(base, signature []byte) bool {
	if k.macs == nil {
		return ed25519.Verify(k.PublicKey, base, signature)
	}
	m := k.macs.Get().(*mac)
	defer k.macs.Put(m)
	return hmac.Equal(m.of(base), signature)
}
