package signature

import (
	"slices"
	"strings"

	"github.com/onceward/onceward/internal/httpfield"
)

func (c *candidate) covers(name string) bool { return slices.Contains(c.components, name) }

// checkCoverage refuses a signature that would leave part of the request free to
// be changed. The headers must be covered if the request has them.
func (c *candidate) checkCoverage(m message, hasBody bool, headers []string) error {
	for i, name := range c.components {
		if !isComponent(name) {
			return malformed("component %.64q is not supported; header names must be in lower case", name)
		}
		if slices.Contains(c.components[:i], name) {
			return malformed("component %.64q is covered twice", name)
		}
	}

	wholeURI := c.covers("@target-uri")
	wholeTarget := wholeURI || c.covers("@request-target")
	var missing string
	switch {
	case !c.hasCreated:
		missing = "the created parameter"
	case c.nonce == "":
		missing = "the nonce parameter"
	case !c.covers("@method"):
		missing = "@method"
	case !wholeURI && !c.covers("@authority"):
		missing = "@authority"
	case !wholeTarget && !c.covers("@path"):
		missing = "@path"
	case !wholeTarget && !c.covers("@query"):
		missing = "@query"
	case hasBody && !c.covers("content-digest"):
		missing = "content-digest"
	default:
		for _, name := range headers {
			if !c.covers(name) && len(m.field(name)) > 0 {
				missing = name
			}
		}
	}
	if missing != "" {
		return malformed("the signature leaves out %s", missing)
	}
	return nil
}

func isComponent(name string) bool {
	switch name {
	case "@method", "@authority", "@path", "@query", "@scheme", "@target-uri", "@request-target":
		return true
	}
	return httpfield.ValidName(name) && name == strings.ToLower(name)
}
