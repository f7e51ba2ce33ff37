package signature

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxWebhookSecrets = 8
	maxWebhookIDBytes = 256

	// The sender chooses the secret, so this is only a guard against truncation.
	minWebhookSecretBytes = 16
)

// Delivery is an authenticated attempt to deliver a webhook.
type Delivery struct {
	// ID names the event. It is the same in every redelivery.
	ID string

	// Timestamp is when this attempt was made.
	Timestamp time.Time
}

// WebhookVerifier checks the Standard Webhooks signatures of one sender. It is
// safe for concurrent use.
type WebhookVerifier struct {
	config
	secrets    [][]byte
	publicKeys []ed25519.PublicKey
}

// NewWebhookVerifier returns a verifier for one to eight secrets as the sender
// shows them: "whsec_…" (the prefix is optional) or, for ed25519, "whpk_…". It takes
// WithTolerance and WithClock.
func NewWebhookVerifier(secrets []string, options ...Option) (*WebhookVerifier, error) {
	if len(secrets) == 0 || len(secrets) > maxWebhookSecrets {
		return nil, fmt.Errorf("signature: NewWebhookVerifier: there are %d secrets; give 1 to %d", len(secrets), maxWebhookSecrets)
	}
	c, err := newConfig(newWebhookVerifier, options)
	if err != nil {
		return nil, err
	}
	v := &WebhookVerifier{config: c}
	for i, secret := range secrets {
		if err := v.addSecret(strings.Trim(secret, " \t\r\n\"'")); err != nil {
			return nil, fmt.Errorf("signature: NewWebhookVerifier: secret %d %w", i+1, err)
		}
	}
	return v, nil
}

func (v *WebhookVerifier) addSecret(text string) error {
	if strings.HasPrefix(text, "whsk_") {
		return errors.New("is the sender's private key; ask for the whpk_ key")
	}
	text, public := strings.CutPrefix(text, "whpk_")
	material, err := decodeBase64(strings.TrimPrefix(text, "whsec_"))
	switch {
	case err != nil:
		return errors.New("is not base64; copy it as the sender shows it")
	case public && len(material) != ed25519.PublicKeySize:
		return fmt.Errorf("is %d bytes, and an ed25519 public key is 32; copy all of it", len(material))
	case public:
		v.publicKeys = append(v.publicKeys, material)
	case len(material) < minWebhookSecretBytes:
		return fmt.Errorf("is %d bytes, and at least %d are needed; copy all of it", len(material), minWebhookSecretBytes)
	default:
		v.secrets = append(v.secrets, material)
	}
	return nil
}

func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
}

// Format keeps the secrets out of anything that package fmt prints.
func (v *WebhookVerifier) Format(state fmt.State, _ rune) {
	fmt.Fprint(state, "signature.WebhookVerifier")
}

// Verify checks the webhook-id, webhook-timestamp and webhook-signature headers
// against the body. One valid signature is enough. It remembers nothing: the caller
// must handle each ID once.
//
// Errors match ErrUnsigned, ErrMalformed, ErrInvalid, ErrStale or ErrFuture.
func (v *WebhookVerifier) Verify(header http.Header, body []byte) (Delivery, error) {
	if v == nil || v.clock == nil {
		return Delivery{}, fmt.Errorf("%w: signature: the WebhookVerifier was not made by NewWebhookVerifier", ErrUnavailable)
	}
	signatures, err := webhookSignatures(header)
	if err != nil {
		return Delivery{}, err
	}
	id, seconds, err := webhookMetadata(header)
	if err != nil {
		return Delivery{}, err
	}
	if !v.signedBySender(signatures, []byte(id+"."+strconv.FormatInt(seconds, 10)+"."), body) {
		return Delivery{}, fmt.Errorf("%w: no webhook-signature matches; check the secret, and that nothing has rewritten the body", ErrInvalid)
	}

	stamped := time.Unix(seconds, 0)
	switch age := v.clock().Sub(stamped); {
	case age > v.tolerance:
		return Delivery{}, fmt.Errorf("%w: webhook-timestamp is more than %v old", ErrStale, v.tolerance)
	case age < -v.tolerance:
		return Delivery{}, fmt.Errorf("%w: webhook-timestamp, in seconds, is more than %v ahead", ErrFuture, v.tolerance)
	}
	return Delivery{ID: id, Timestamp: stamped}, nil
}

// webhookSignatures returns the signatures of each version.
func webhookSignatures(header http.Header) (map[string][][]byte, error) {
	field := strings.Join(header.Values("Webhook-Signature"), " ")
	if len(field) > maxFieldBytes {
		return nil, malformed("webhook-signature is over %d bytes", maxFieldBytes)
	}
	entries := strings.Fields(field)
	if len(entries) == 0 {
		return nil, ErrUnsigned
	}
	if len(entries) > maxSignatures {
		return nil, malformed("webhook-signature lists %d signatures; send at most %d", len(entries), maxSignatures)
	}
	byVersion := make(map[string][][]byte)
	for _, entry := range entries {
		// A proxy that joins header lines leaves a comma after each.
		version, encoded, _ := strings.Cut(strings.TrimSuffix(entry, ","), ",")
		if signature, err := decodeBase64(encoded); err == nil {
			byVersion[version] = append(byVersion[version], signature)
		}
	}
	return byVersion, nil
}

func webhookMetadata(header http.Header) (id string, seconds int64, err error) {
	ids, timestamps := header.Values("Webhook-Id"), header.Values("Webhook-Timestamp")
	if len(ids) != 1 || len(timestamps) != 1 {
		return "", 0, malformed("a webhook needs exactly one webhook-id and one webhook-timestamp")
	}
	// With a full stop in the ID, the same signed text could be cut into another event.
	if id = ids[0]; id == "" || len(id) > maxWebhookIDBytes || strings.Contains(id, ".") {
		return "", 0, malformed("webhook-id must be 1 to %d bytes with no full stop", maxWebhookIDBytes)
	}
	unsigned, err := strconv.ParseUint(strings.TrimSpace(timestamps[0]), 10, 48)
	if err != nil {
		return "", 0, malformed("webhook-timestamp is not a whole number of seconds since 1970")
	}
	return id, int64(unsigned), nil
}

func (v *WebhookVerifier) signedBySender(signatures map[string][][]byte, prefix, body []byte) bool {
	for _, secret := range v.secrets {
		mac := hmac.New(sha256.New, secret)
		mac.Write(prefix)
		mac.Write(body)
		want := mac.Sum(nil)
		if slices.ContainsFunc(signatures["v1"], func(got []byte) bool { return hmac.Equal(got, want) }) {
			return true
		}
	}
	if len(v.publicKeys) == 0 {
		return false
	}

	signed := slices.Concat(prefix, body)
	for _, key := range v.publicKeys {
		if slices.ContainsFunc(signatures["v1a"], func(got []byte) bool { return ed25519.Verify(key, signed, got) }) {
			return true
		}
	}
	return false
}
