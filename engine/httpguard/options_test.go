package httpguard_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/idempotency"
)

func TestMistakesInGuardConfigurationAreNamedAndRefuseEverything(t *testing.T) {
	store := newStore(t)
	keeper, tokens, nonces := newKeeper(t, store), newTokenIssuer(t, store), newNonceIssuer(t)
	var next runCounter
	keyed := func(option httpguard.Option) http.Handler { return keyGuard(keeper, &next, option) }
	deduped := func(option httpguard.Option) http.Handler { return dedupeGuard(t, store, &next, option) }
	for want, handler := range map[string]http.Handler{
		"keeper is nil":                     keyGuard(nil, &next),
		"scope function is nil":             httpguard.Idempotency(keeper, nil, noLog)(&next),
		"guard is nil":                      httpguard.DuplicateSubmit(nil, noLog)(&next),
		"OneTimeToken: the token issuer":    tokenGuard(nil, &next),
		"IssueToken: the purpose":           httpguard.IssueToken(tokens, "", userOf, noLog),
		"subject function is nil":           httpguard.IssueToken(tokens, "checkout", nil, noLog),
		"nonce issuer is nil":               httpguard.IssueNonces(nil, identityOfUser, noLog),
		"identify function is nil":          httpguard.IssueNonces(nonces, nil, noLog),
		"WithBatchSize":                     httpguard.IssueNonces(nonces, identityOfUser, httpguard.WithBatchSize(5, 2), noLog),
		"WithMethods: there are no":         keyed(httpguard.WithMethods()),
		`"POST,PUT" is not a method`:        keyed(httpguard.WithMethods("POST,PUT")),
		"WithFreeingStatuses: 200":          keyed(httpguard.WithFreeingStatuses(200)),
		"WithBodyTimeout":                   keyed(httpguard.WithBodyTimeout(0)),
		"WithHeader":                        keyed(httpguard.WithHeader("Key:")),
		"WithMaxResponseBytes":              keyed(httpguard.WithMaxResponseBytes(4 << 20)),
		"Idempotency does not use this":     keyed(httpguard.WithTrustedProxies("10.0.0.1")),
		`"10.0.0.0/33" is not an address`:   deduped(httpguard.WithTrustedProxies("10.0.0.0/33")),
		"WithCaller":                        deduped(httpguard.WithCaller(nil)),
		"WithAction":                        deduped(httpguard.WithAction(nil)),
		"WithRefusalHandler":                deduped(httpguard.WithRefusalHandler(nil)),
		"WithTokenField: the name is empty": tokenGuard(tokens, &next, httpguard.WithTokenField("")),
	} {
		if err := httpguard.Check(handler); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		wantProblem(t, postKeyed(handler, "k", ""), 500, "misconfigured")
	}
}

func TestStoredResponseRefusesWhatCannotBeReplayed(t *testing.T) {
	for status, body := range map[int][]byte{0: nil, 103: nil, 1000: nil, 200: make([]byte, idempotency.MaxResultSize)} {
		if _, err := httpguard.StoredResponse(status, nil, body); err == nil {
			t.Errorf("status %d with %d bytes was accepted", status, len(body))
		}
	}
}
