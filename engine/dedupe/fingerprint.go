package dedupe

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

const (
	maxJSONSize  = 8 << 20
	maxJSONDepth = 256

	// jsonPrefix carries the version of the canonical form, and keeps these
	// fingerprints apart from those of bytes.
	jsonPrefix = "json1:"
)

// Fingerprint returns the SHA-256 of content, in hexadecimal.
func Fingerprint(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// FingerprintJSON returns a SHA-256 fingerprint of one JSON value that ignores
// spacing, the order of keys and the way strings are escaped.
//
// Numbers are compared by exact decimal value: 10.50 equals 10.5, no digit is
// rounded away, and -0 differs from 0. Repeated keys all count, in their order.
// An unpaired surrogate escape equals only itself. Keys that differ in case are
// different keys, whose order is ignored, though encoding/json reads them into one field.
//
// Content that is not JSON in UTF-8, is larger than 8 MiB or nests deeper than 256
// levels gets ErrMalformed.
func FingerprintJSON(content []byte) (string, error) {
	switch {
	case len(content) > maxJSONSize:
		return "", fmt.Errorf("%w: the JSON is %d bytes; the limit is %d", ErrMalformed, len(content), maxJSONSize)
	case !utf8.Valid(content):
		return "", fmt.Errorf("%w: the JSON is not valid UTF-8", ErrMalformed)
	case !json.Valid(content):
		return "", syntaxError(content)
	}
	c := canonical{in: content, out: make([]byte, 0, len(content)+sha256.Size)}
	if !c.value(maxJSONDepth) {
		return "", fmt.Errorf("%w: the JSON nests deeper than %d levels", ErrMalformed, maxJSONDepth)
	}
	return jsonPrefix + Fingerprint(c.out), nil
}

// syntaxError leaves out the parser's message, which quotes the content.
func syntaxError(content []byte) error {
	var offset int64
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(content, new(json.RawMessage))); ok {
		offset = syntax.Offset
	}
	return fmt.Errorf("%w: the content is not one JSON value of at most %d levels; it goes wrong at byte %d", ErrMalformed, maxJSONDepth, offset)
}
