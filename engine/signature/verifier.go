package signature

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Proof is what a valid signature vouches for.
type Proof struct {
	// KeyID names the key, and Tenant and Client are the key's.
	KeyID, Tenant, Client string

	Nonce   string
	Created time.Time
}

// Verifier checks RFC 9421 signatures on requests. It is safe for concurrent use.
type Verifier struct {
	config
	findKey keyFinder
}

// NewVerifier returns a verifier that accepts the source's keys. It takes
// WithPublicOrigin, WithCoveredHeaders and WithClock.
func NewVerifier(keys KeySource, options ...Option) (*Verifier, error) {
	findKey := finderFor(keys)
	if findKey == nil {
		return nil, errors.New("signature: NewVerifier: the key source is nil; make one with NewKeyring")
	}
	c, err := newConfig(newVerifier, options)
	if err != nil {
		return nil, err
	}
	return &Verifier{config: c, findKey: findKey}, nil
}

// Verify checks a request whose body has been read into body. One valid signature
// is enough; others, such as those by keys it does not know, are passed over.
//
// It returns one proof for each distinct nonce, all for the same tenant and client.
// The caller must spend every one, or the request could be replayed with a
// signature removed. Verify does not judge Created: that is the engine's job.
//
// Errors match ErrUnsigned, ErrMalformed, ErrUnknownKey, ErrInvalid, ErrStale or
// ErrUnavailable.
func (v *Verifier) Verify(r *http.Request, body []byte) ([]Proof, error) {
	if v == nil || v.findKey == nil {
		return nil, fmt.Errorf("%w: signature: the Verifier was not made by NewVerifier", ErrUnavailable)
	}
	if r == nil || r.URL == nil {
		return nil, malformed("the request or its URL is nil")
	}
	inputs, signatures := r.Header[inputHeader], r.Header[signatureHeader]
	if len(inputs)+len(signatures) == 0 {
		return nil, ErrUnsigned
	}
	m := incoming(r, v.origins)
	if err := m.check(); err != nil {
		return nil, malformed("%v", err)
	}

	work := borrowScratch()
	defer work.release()
	candidates := work.lone[:]
	if len(inputs) != 1 || len(signatures) != 1 || !candidates[0].readCanonical(inputs[0], signatures[0]) {
		var err error
		if candidates, err = parseCandidates(inputs, signatures); err != nil {
			return nil, err
		}
	}

	var proofs []Proof
	var refusal error
	digestIsSigned := false
	for i := range candidates {
		c := &candidates[i]
		proof, err := v.verifyOne(r.Context(), work, c, m, len(body) > 0)
		switch {
		case err == nil:
			digestIsSigned = digestIsSigned || c.covers("content-digest")
			if proofs, err = addProof(proofs, proof); err != nil {
				return nil, err
			}
		case errors.Is(err, ErrUnavailable):
			// Passing over this signature could leave its nonce unspent.
			return nil, err
		case refusal == nil || errors.Is(refusal, ErrUnknownKey):
			// A fault in a signature by a known key tells the operator more.
			refusal = err
		}
	}
	if proofs == nil {
		return nil, refusal
	}
	if digestIsSigned {
		if err := checkDigest(m.header[digestHeader], body); err != nil {
			return nil, err
		}
	}
	return proofs, nil
}

func (v *Verifier) verifyOne(ctx context.Context, work *scratch, c *candidate, m message, hasBody bool) (Proof, error) {
	switch {
	case c.fault != nil:
		return Proof{}, c.fault
	case c.keyID == "":
		return Proof{}, malformed("the signature leaves out the keyid parameter")
	case len(c.keyID) > maxKeyIDBytes:
		return Proof{}, malformed("keyid is over %d bytes", maxKeyIDBytes)
	}
	key, err := v.findKey(ctx, c.keyID)
	if err != nil {
		return Proof{}, err
	}
	if !key.NotAfter.IsZero() && v.clock().After(key.NotAfter) {
		return Proof{}, fmt.Errorf("%w: key %q is past its NotAfter", ErrUnknownKey, key.ID)
	}
	if err := c.checkCoverage(m, hasBody, v.headers); err != nil {
		return Proof{}, err
	}
	// The key decides the algorithm. The request may only agree with it.
	if c.algorithm != "" && c.algorithm != key.algorithm() {
		return Proof{}, fmt.Errorf("%w: key %q is for %s, and alg names another", ErrInvalid, key.ID, key.algorithm())
	}
	if work.base, err = m.appendBase(work.base[:0], c.components, c.parameters); err != nil {
		return Proof{}, malformed("%v", err)
	}
	if !key.verifies(work.base, c.signature) {
		return Proof{}, fmt.Errorf("%w: key %q did not sign this request for %.100q; behind a proxy, set WithPublicOrigin",
			ErrInvalid, key.ID, m.scheme+"://"+m.authority)
	}
	if c.hasExpires && v.clock().Unix() > c.expires {
		return Proof{}, fmt.Errorf("%w: the signature is past its expires parameter", ErrStale)
	}
	return Proof{KeyID: key.ID, Tenant: key.Tenant, Client: key.Client, Nonce: c.nonce, Created: time.Unix(c.created, 0)}, nil
}

func addProof(proofs []Proof, proof Proof) ([]Proof, error) {
	for _, earlier := range proofs {
		switch {
		case earlier.Tenant != proof.Tenant || earlier.Client != proof.Client:
			return nil, malformed("keys %q and %q both signed, and belong to different clients", earlier.KeyID, proof.KeyID)
		case earlier.Nonce != proof.Nonce:
		case earlier.Created.Equal(proof.Created):
			return proofs, nil
		default:
			// The nonce would be forgotten while the later signature was still fresh.
			return nil, malformed("two signatures share a nonce but not created; give both the same")
		}
	}
	return append(proofs, proof), nil
}
