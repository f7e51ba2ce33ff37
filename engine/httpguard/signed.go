package httpguard

import (
	"net/http"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/signature"
)

// Signed returns middleware that passes each RFC 9421 signed request once. It
// checks the signature first, so that a forgery can spend nobody's nonce. The
// handler reads the body as usual, and finds the key's owner with [IdentityFrom].
//
// Whatever is wrong with a signature, a nonce or a timestamp, the answer is the
// same 401, and the reason goes to the log and to observers. An outage or a fence
// is 503 and a rate limit 429, both with Retry-After.
//
// It takes [WithOperation], [WithReportOnly], [WithFailOpen], and the options that
// all middleware shares.
func Signed(eng *engine.Engine, verifier *signature.Verifier, options ...Option) func(http.Handler) http.Handler {
	c, err := newConfig(forSigned, options)
	guard := &replayGuard{config: c, engine: eng}
	return c.middleware(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			guard.conclude(w, r, next, guard.checkSigned(w, r, verifier))
		})
	},
		err,
		c.require(eng != nil, "the engine is nil; make one with engine.New"),
		c.require(verifier != nil, "the verifier is nil; make one with signature.NewVerifier"),
	)
}

func (g *replayGuard) checkSigned(w http.ResponseWriter, r *http.Request, verifier *signature.Verifier) verdict {
	// An unsigned request is not worth holding a body for.
	if len(r.Header["Signature"])+len(r.Header["Signature-Input"]) == 0 {
		return verdict{err: signature.ErrUnsigned}
	}
	body, err := g.holdBody(w, r)
	if err != nil {
		return verdict{err: err}
	}
	proofs, err := verifier.Verify(r, body)
	if err != nil {
		return verdict{err: err}
	}
	v := verdict{identity: Identity{Tenant: proofs[0].Tenant, Client: proofs[0].Client}}
	for _, proof := range proofs {
		g.spend(r, &v, proof.Nonce, proof.Created)
	}
	return v
}
