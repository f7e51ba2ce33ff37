package httpguard

import (
	"net/http"

	"github.com/onceward/onceward/engine/httpguard/internal/fingerprint"
)

// bodyDigest returns the fingerprint of the request's body, or refuses the request.
func (c *config) bodyDigest(w http.ResponseWriter, r *http.Request) (string, bool) {
	if c.ignoreBodies {
		return "", true
	}
	if fingerprint.Parsed(r) {
		digest, err := fingerprint.Form(r)
		if err != nil {
			c.refuse(w, r, problemUnavailable, err)
		}
		return digest, err == nil
	}
	body, err := c.holdBody(w, r)
	switch {
	case err != nil:
		c.refuse(w, r, c.bodyProblem(err), err)
		return "", false
	case c.exactBodies:
		return fingerprint.Exact(r.Header.Get("Content-Type"), body), true
	default:
		return fingerprint.Body(r.Header.Get("Content-Type"), body), true
	}
}
