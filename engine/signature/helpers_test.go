package signature_test

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/onceward/onceward/engine/signature"
)

var (
	now      = time.Unix(1_800_000_000, 0)
	stillNow = signature.WithClock(func() time.Time { return now })

	oldKey     = signature.Key{ID: "old", Tenant: "acme", Client: "till", Secret: bytes.Repeat([]byte("o"), 32)}
	newKey     = signature.Key{ID: "new", Tenant: "acme", Client: "till", Secret: bytes.Repeat([]byte("n"), 32)}
	privateKey = signature.Key{ID: "ed", Tenant: "acme", Client: "kiosk", PrivateKey: ed25519.NewKeyFromSeed(bytes.Repeat([]byte("e"), 32))}
	publicKey  = signature.Key{ID: "ed", Tenant: "acme", Client: "kiosk", PublicKey: privateKey.PrivateKey.Public().(ed25519.PublicKey)}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verifierOf(keys []signature.Key, options ...signature.Option) *signature.Verifier {
	return must(signature.NewVerifier(must(signature.NewKeyring(keys...)), append(options, stillNow)...))
}

// wire returns a signed POST as net/http would send it.
func wire(t testing.TB, key signature.Key, url, body string, options ...signature.Option) string {
	t.Helper()
	r := must(http.NewRequest(http.MethodPost, url, strings.NewReader(body)))
	r.Header.Set("Content-Type", "text/plain")
	r.Header.Set("Idempotency-Key", "order-1")
	if err := must(signature.NewSigner(key, append(options, stillNow)...)).Sign(r, []byte(body)); err != nil {
		t.Fatal(err)
	}
	var sent strings.Builder
	if err := r.Write(&sent); err != nil {
		t.Fatal(err)
	}
	return sent.String()
}

// receive reads a request as a server would.
func receive(text string) (*http.Request, []byte) {
	r := must(http.ReadRequest(bufio.NewReader(strings.NewReader(text))))
	return r, must(io.ReadAll(r.Body))
}

// handSigned returns a GET signed over lines and parameters that the test spells
// out, with no help from the package.
func handSigned(lines, parameters string) *http.Request {
	r, _ := receive("GET /pay?a=1 HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
	addSignature(r, "sig", newKey.Secret, lines, parameters)
	return r
}

func addSignature(r *http.Request, label string, secret []byte, lines, parameters string) {
	r.Header.Add("Signature-Input", label+"="+parameters)
	r.Header.Add("Signature", label+"=:"+macOf(secret, lines+`"@signature-params": `+parameters)+":")
}

func macOf(secret []byte, text string) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(text))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

const (
	methodLine    = "\"@method\": GET\n"
	authorityLine = "\"@authority\": api.example.com\n"
	pathLine      = "\"@path\": /pay\n"
	queryLine     = "\"@query\": ?a=1\n"
	usualLines    = methodLine + authorityLine + pathLine + queryLine

	usualList       = `("@method" "@authority" "@path" "@query")`
	usualParameters = `;created=1800000000;nonce="secret-nonce-0001";keyid="new"`
)

// wantError requires err to match want, to mention a word, and to keep the nonce to itself.
func wantError(t *testing.T, err, want error, mention string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	if err != nil && (!strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "secret-nonce")) {
		t.Errorf("%q should mention %q and no nonce", err, mention)
	}
}
