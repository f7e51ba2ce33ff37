package signature_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/onceward/onceward/engine/signature"
)

func errorOf[T any](_ T, err error) error { return err }

func fixedNonce(nonce string) signature.Option {
	return signature.WithNonceSource(func(context.Context) (string, error) { return nonce, nil })
}

func TestMistakesAreNamed(t *testing.T) {
	ring := must(signature.NewKeyring())
	get := func(url string) *http.Request { return must(http.NewRequest(http.MethodGet, url, nil)) }
	signer := must(signature.NewSigner(newKey))
	brokenLine := get("http://a/")
	brokenLine.Header.Set("Idempotency-Key", "a\n\"@path\": /b")
	mixed := newKey
	mixed.PublicKey = publicKey.PublicKey

	for mention, err := range map[string]error{
		"ID must be":             errorOf(signature.NewSigner(signature.Key{})),
		"no material":            errorOf(signature.NewSigner(signature.Key{ID: "a"})),
		"at least 32":            errorOf(signature.NewSigner(signature.Key{ID: "a", Secret: []byte("hunter2")})),
		"NewKeyFromSeed":         errorOf(signature.NewSigner(signature.Key{ID: "a", PrivateKey: make([]byte, 32)})),
		"needs the PrivateKey":   errorOf(signature.NewSigner(publicKey)),
		"keep one":               errorOf(signature.NewKeyring(mixed)),
		"not 32":                 errorOf(signature.NewKeyring(signature.Key{ID: "a", PublicKey: make([]byte, 44)})),
		"no Client":              errorOf(signature.NewKeyring(signature.Key{ID: "a", Secret: newKey.Secret})),
		"two keys":               errorOf(signature.NewKeyring(newKey, newKey)),
		"source is nil":          errorOf(signature.NewVerifier(nil)),
		"NewKeyring":             errorOf(signature.NewVerifier((*signature.Keyring)(nil))),
		"option 1 is nil":        errorOf(signature.NewVerifier(ring, nil)),
		"WithClock":              errorOf(signature.NewVerifier(ring, signature.WithClock(nil))),
		"write it like":          errorOf(signature.NewVerifier(ring, signature.WithPublicOrigin("api.example.com"))),
		"WithPublicOrigin":       errorOf(signature.NewVerifier(ring, signature.WithPublicOrigin("https://a:hunter2@b"))),
		"give it to NewVerifier": errorOf(signature.NewSigner(newKey, signature.WithPublicOrigin("https://a"))),
		"not a header name":      errorOf(signature.NewSigner(newKey, signature.WithCoveredHeaders("a b"))),
		"its own":                errorOf(signature.NewSigner(newKey, signature.WithCoveredHeaders("Signature"))),
		"more than 16":           errorOf(signature.NewSigner(newKey, signature.WithCoveredHeaders(strings.Split("abcdefghijklmnopq", "")...))),
		"URL is nil":             signer.Sign(nil, nil),
		"no host":                signer.Sign(get("/pay"), nil),
		"Punycode":               signer.Sign(get("http://bücher.example/"), nil),
		"line break":             signer.Sign(brokenLine, nil),
		"a nonce must":           must(signature.NewSigner(newKey, fixedNonce("hunter2\n"))).Sign(get("http://a/"), nil),
		"not made by NewSigner":  new(signature.Signer).Sign(get("http://a/"), nil),
		"made by NewVerifier":    errorOf(new(signature.Verifier).Verify(get("http://a/"), nil)),
		"request or its URL":     errorOf(verifierOf(nil).Verify(nil, nil)),
		"0 secrets":              errorOf(signature.NewWebhookVerifier(nil)),
		"not base64":             errorOf(signature.NewWebhookVerifier([]string{"hunter2!"})),
		"secret 2 is 0 bytes":    errorOf(signature.NewWebhookVerifier([]string{webhookSecret, "whsec_"})),
		"private key":            errorOf(signature.NewWebhookVerifier([]string{"whsk_hunter2"})),
		"WithTolerance":          errorOf(signature.NewWebhookVerifier([]string{webhookSecret}, signature.WithTolerance(300))),
	} {
		if err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error that mentions %q and no secret", err, mention)
		}
	}
}

func TestQuotesInNonceAndKeyIDStayText(t *testing.T) {
	key := newKey
	key.ID = `a";keyid="b\`
	const nonce = `";created=1;x="\"`
	proofs, err := verifierOf([]signature.Key{key}).Verify(receive(wire(t, key, "http://a/", "", fixedNonce(nonce))))
	if err != nil || proofs[0].Nonce != nonce || proofs[0].KeyID != key.ID || !proofs[0].Created.Equal(now) {
		t.Errorf("got %v, %v", proofs, err)
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	var printed strings.Builder
	for _, value := range []any{newKey, &newKey, must(signature.NewSigner(newKey)), must(signature.NewKeyring(newKey)), webhookVerifierOf(webhookSecret)} {
		fmt.Fprintf(&printed, "%v %+v %#v\n", value, value, value)
		slog.New(slog.NewJSONHandler(&printed, nil)).Info("", "value", value)
	}
	for _, spelling := range []string{"nnnn", "110 110", "0x6e, 0x6e", "bm5u"} {
		if strings.Contains(printed.String(), spelling) {
			t.Errorf("the secret shows as %q in\n%s", spelling, &printed)
		}
	}
}
