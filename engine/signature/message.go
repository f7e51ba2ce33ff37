package signature

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/onceward/onceward/internal/httpfield"
)

// origin is an address that clients sign for.
type origin struct {
	scheme, authority string

	// prefix is the part of the path that a proxy strips.
	prefix string
}

func parseOrigin(text string) (origin, error) {
	// The text stays out of the error, since it may hold a password.
	parsed, err := url.Parse(strings.TrimSpace(text))
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Hostname() == "" ||
		parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return origin{}, errors.New("an origin is a scheme, a host and perhaps a path prefix; write it like https://api.example.com")
	}
	if !httpfield.Printable(parsed.Host) {
		return origin{}, errors.New("the host is not ASCII; write it in Punycode")
	}
	return origin{
		scheme:    parsed.Scheme,
		authority: normalAuthority(parsed.Scheme, parsed.Host),
		prefix:    strings.TrimRight(parsed.EscapedPath(), "/"),
	}, nil
}

// normalAuthority puts the host in lower case, and drops a default port and, as
// net/http does when it sends, an IPv6 zone.
func normalAuthority(scheme, host string) string {
	if address, zoned, ok := strings.Cut(host, "%"); ok && strings.HasPrefix(host, "[") {
		_, port, _ := strings.Cut(zoned, "]")
		host = address + "]" + port
	}
	defaultPort := ":80"
	if scheme == "https" {
		defaultPort = ":443"
	}
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), defaultPort), ":")
}

// message is a request as its signer saw it.
type message struct {
	method, scheme, authority string

	// target is the path and query exactly as sent, percent-encoding included.
	target string
	header http.Header
}

// outgoing describes a request that net/http is about to send.
func outgoing(r *http.Request) message {
	scheme := strings.ToLower(r.URL.Scheme)
	return message{
		method:    cmp.Or(r.Method, http.MethodGet),
		scheme:    scheme,
		authority: normalAuthority(scheme, cmp.Or(r.Host, r.URL.Host)),
		target:    originForm(r.URL.RequestURI()),
		header:    r.Header,
	}
}

// incoming describes a request that a server has read.
func incoming(r *http.Request, origins []origin) message {
	var m message
	if r.RequestURI == "" {
		// No server read this request: a test or an adapter built it.
		m = outgoing(r)
	} else {
		// Routers rewrite r.URL, but RequestURI stays as it came.
		m = message{method: r.Method, scheme: "http", target: originForm(r.RequestURI), header: r.Header}
		if r.TLS != nil {
			m.scheme = "https"
		}
		m.authority = normalAuthority(m.scheme, r.Host)
	}
	if len(origins) == 0 {
		return m
	}
	public := origins[0]
	for _, candidate := range origins {
		if candidate.authority == normalAuthority(candidate.scheme, m.authority) {
			public = candidate
			break
		}
	}
	m.scheme, m.authority, m.target = public.scheme, public.authority, public.prefix+m.target
	return m
}

// originForm reduces a request target to its path and query.
func originForm(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	_, rest, absolute := strings.Cut(target, "://")
	if !absolute {
		return target
	}
	start := strings.IndexAny(rest, "/?")
	if start < 0 {
		return "/"
	}
	return "/" + strings.TrimPrefix(rest[start:], "/")
}

// check refuses an address whose parts could run into each other in the base.
func (m message) check() error {
	switch {
	case m.authority == "":
		return errors.New("the request has no host")
	case !httpfield.Printable(m.authority):
		return errors.New("the host is not ASCII; write it in Punycode")
	case strings.ContainsAny(m.authority, "/?#@ "):
		return errors.New("the host holds a character that belongs to another part of a URL")
	case !strings.HasPrefix(m.target, "/") && m.target != "*":
		return errors.New("the request's target does not begin with a slash")
	}
	return nil
}

// appendBase appends the signature base of RFC 9421, section 2.5. The parameters
// are the serialised list of components with its created, nonce and so on.
func (m message) appendBase(base []byte, components []string, parameters string) ([]byte, error) {
	for _, name := range components {
		base = append(append(append(base, '"'), name...), `": `...)
		start := len(base)
		var found bool
		if base, found = m.appendComponent(base, name); !found {
			return base, fmt.Errorf("the covered header %.64q is missing", name)
		}
		for _, c := range base[start:] {
			if c == '\n' || c == '\r' {
				return base, fmt.Errorf("%.64q holds a line break", name)
			}
		}
		if base = append(base, '\n'); len(base) > maxBaseBytes {
			return base, fmt.Errorf("the covered components are over %d bytes", maxBaseBytes)
		}
	}
	return append(append(base, `"@signature-params": `...), parameters...), nil
}

func (m message) appendComponent(base []byte, name string) ([]byte, bool) {
	switch name {
	case "@method":
		return append(base, m.method...), true
	case "@scheme":
		return append(base, m.scheme...), true
	case "@authority", "host":
		return append(base, m.authority...), true
	case "@request-target":
		return append(base, m.target...), true
	case "@target-uri":
		return append(append(append(append(base, m.scheme...), "://"...), m.authority...), m.target...), true
	case "@path":
		path, _, _ := strings.Cut(m.target, "?")
		return append(base, path...), true
	case "@query":
		_, query, _ := strings.Cut(m.target, "?")
		return append(append(base, '?'), query...), true
	}
	values := m.field(name)
	for i, value := range values {
		if i > 0 {
			base = append(base, ", "...)
		}
		base = append(base, strings.Trim(value, " \t")...)
	}
	return base, len(values) > 0
}

// field returns the lines of the header with this lower-case name.
func (m message) field(name string) []string {
	// Spelling out the usual names saves an allocation for each.
	switch name {
	case "content-digest":
		return m.header[digestHeader]
	case "content-type":
		return m.header["Content-Type"]
	case "content-encoding":
		return m.header["Content-Encoding"]
	case "idempotency-key":
		return m.header["Idempotency-Key"]
	}
	return m.header.Values(name)
}
