package httpguard_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/idempotency"
)

func TestMistakesInGuardConfigurationAreNamedAndRefuseEverything(t *testing.T) {
	store := onceStore(t)
	keeper, tokens, nonces := onceKeeper(t, store), onceTokens(t, store), onceNonces(t)
	var next onceCounter
	keyed := func(option httpguard.Option) http.Handler { return onceGuard(keeper, &next, option) }
	deduped := func(option httpguard.Option) http.Handler { return onceDedupe(t, store, &next, option) }
	for want, handler := range map[string]http.Handler{
		"keeper is nil":                     onceGuard(nil, &next),
		"scope function is nil":             httpguard.Idempotency(keeper, nil, onceQuiet)(&next),
		"guard is nil":                      httpguard.DuplicateSubmit(nil, onceQuiet)(&next),
		"OneTimeToken: the token issuer":    onceTokenGuard(nil, &next),
		"IssueToken: the purpose":           httpguard.IssueToken(tokens, "", onceUser, onceQuiet),
		"subject function is nil":           httpguard.IssueToken(tokens, "checkout", nil, onceQuiet),
		"nonce issuer is nil":               httpguard.IssueNonces(nil, onceIdentity, onceQuiet),
		"identity function is nil":          httpguard.IssueNonces(nonces, nil, onceQuiet),
		"WithBatchSize":                     httpguard.IssueNonces(nonces, onceIdentity, httpguard.WithBatchSize(5, 2), onceQuiet),
		"WithMethods: there are no":         keyed(httpguard.WithMethods()),
		`"POST,PUT" is not a method`:        keyed(httpguard.WithMethods("POST,PUT")),
		"WithFreeingStatuses: 200":          keyed(httpguard.WithFreeingStatuses(200)),
		"WithBodyTimeout":                   keyed(httpguard.WithBodyTimeout(0)),
		"WithKeyHeader":                     keyed(httpguard.WithKeyHeader("Key:")),
		"WithMaxResponseBytes":              keyed(httpguard.WithMaxResponseBytes(4 << 20)),
		"Idempotency does not use this":     keyed(httpguard.WithTrustedProxies("10.0.0.1")),
		`"10.0.0.0/33" is not an address`:   deduped(httpguard.WithTrustedProxies("10.0.0.0/33")),
		"WithCaller":                        deduped(httpguard.WithCaller(nil)),
		"WithAction":                        deduped(httpguard.WithAction(nil)),
		"WithRefusalHandler":                deduped(httpguard.WithRefusalHandler(nil)),
		"WithTokenField: the name is empty": onceTokenGuard(tokens, &next, httpguard.WithTokenField("")),
	} {
		if err := httpguard.Check(handler); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		onceWantProblem(t, oncePost(handler, "k", ""), 500, "misconfigured")
	}
}

func TestStoredResponseRefusesWhatCannotBeReplayed(t *testing.T) {
	for status, body := range map[int][]byte{0: nil, 103: nil, 1000: nil, 200: make([]byte, idempotency.MaxResultSize)} {
		if _, err := httpguard.StoredResponse(status, nil, body); err == nil {
			t.Errorf("status %d with %d bytes was accepted", status, len(body))
		}
	}
}
