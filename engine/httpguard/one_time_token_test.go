package httpguard_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/nonce"
	"github.com/onceward/onceward/engine/token"
	"github.com/onceward/onceward/internal/servers/servertest"
	"github.com/onceward/onceward/tiers"
)

func onceTokens(t testing.TB, store tiers.Store, options ...token.Option) *token.Issuer {
	t.Helper()
	issuer, err := token.New(store, options...)
	return servertest.Own(t, issuer, err)
}

func onceTokenGuard(issuer *token.Issuer, next http.Handler, options ...httpguard.Option) http.Handler {
	return httpguard.OneTimeToken(issuer, "checkout", onceUser, append(options, onceQuiet)...)(next)
}

// onceIssue fetches a token from the issuing handler.
func onceIssue(t testing.TB, issuer *token.Issuer, user, purpose string) string {
	t.Helper()
	w := onceServe(httpguard.IssueToken(issuer, purpose, onceUser), onceRequest("GET", "/", "", "User", user))
	var issued struct {
		Token      string    `json:"token"`
		ValidUntil time.Time `json:"valid_until"`
	}
	if err := json.Unmarshal(w.Body.Bytes(), &issued); err != nil || !issued.ValidUntil.After(time.Now()) || w.Header().Get("Cache-Control") != "no-store" {
		t.Fatalf("got %d %v %q", w.Code, w.Header(), w.Body)
	}
	return issued.Token
}

func TestOnlyTheFirstPostSpendsAToken(t *testing.T) {
	issuer := onceTokens(t, onceStore(t))
	handler := onceTokenGuard(issuer, &onceCounter{})
	value := onceIssue(t, issuer, "alice", "checkout")
	for _, method := range []string{"HEAD", "GET", "OPTIONS", "POST"} {
		if w := onceServe(handler, onceRequest(method, "/", "", "One-Time-Token", value)); w.Code != 201 {
			t.Fatalf("%s got %d %s", method, w.Code, w.Body)
		}
	}
	onceWantProblem(t, onceServe(handler, onceRequest("POST", "/", "", "One-Time-Token", value)), 409, "token-spent")
}

func TestTokenInAFormLeavesTheBodyWhole(t *testing.T) {
	issuer := onceTokens(t, onceStore(t))
	large := strings.Repeat("x", 100_000)
	for name, build := range map[string]func(value string) (body, contentType string){
		"URL-encoded": func(value string) (string, string) {
			return "text=hi+there&bad=%zz&t=+" + value, "Application/X-WWW-Form-URLEncoded; charset=UTF-8"
		},
		"multipart":           func(value string) (string, string) { return onceMultipart("@t", "decoy", "t", value) },
		"before a large file": func(value string) (string, string) { return onceMultipart("t", value, "@f", large) },
	} {
		t.Run(name, func(t *testing.T) {
			handler := onceTokenGuard(issuer, &onceCounter{}, httpguard.WithTokenField("t"), httpguard.WithMaxRequestBytes(1000))
			body, contentType := build(onceIssue(t, issuer, "alice", "checkout"))
			onceWantRun(t, onceServe(handler, onceRequest("POST", "/", body, "Content-Type", contentType)), "run 1:"+body)
			onceWantProblem(t, onceServe(handler, onceRequest("POST", "/", body, "Content-Type", contentType)), 409, "token-spent")

			body, contentType = build(onceIssue(t, issuer, "alice", "checkout"))
			parsed := onceRequest("POST", "/", body, "Content-Type", contentType)
			parsed.FormValue("csrf")
			if w := onceServe(handler, parsed); w.Code != 201 {
				t.Errorf("a form that was already parsed got %d %s", w.Code, w.Body)
			}
		})
	}

	handler := onceTokenGuard(issuer, &onceCounter{}, httpguard.WithMaxRequestBytes(1000))
	body, contentType := onceMultipart("@f", large, "one_time_token", onceIssue(t, issuer, "alice", "checkout"))
	onceWantProblem(t, onceServe(handler, onceRequest("POST", "/", body, "Content-Type", contentType)), 413, "request-too-large")
	body, contentType = onceMultipart("other", "1")
	onceWantProblem(t, onceServe(handler, onceRequest("POST", "/", body, "Content-Type", contentType)), 400, "token-missing")
}

func TestTokenRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := onceTokens(t, onceStore(t))
		handler := onceTokenGuard(issuer, &onceCounter{}, httpguard.WithTokenHeader("x-token"))
		refused := func(value, user string, status int, problem string) {
			t.Helper()
			w := onceServe(handler, onceRequest("POST", "/", "", "X-Token", value, "User", user))
			onceWantProblem(t, w, status, problem)
			if value != "" && strings.Contains(w.Body.String(), value) {
				t.Error("the refusal quotes the token")
			}
		}
		value := onceIssue(t, issuer, "alice", "checkout")
		refused("", "alice", 400, "token-missing")
		refused(strings.Repeat("z", 10_000), "alice", 403, "token-invalid")
		refused(value, "bob", 403, "token-invalid")
		refused(value, "", 401, "caller-unknown")
		refused(onceIssue(t, issuer, "alice", "delete"), "alice", 403, "token-invalid")
		onceWantRun(t, onceServe(handler, onceRequest("POST", "/", "", "X-Token", `"`+value+`"`)), "run 1:")

		revoked, old := onceIssue(t, issuer, "alice", "checkout"), onceIssue(t, issuer, "alice", "checkout")
		servertest.Require(t, issuer.Revoke(t.Context(), "alice", "checkout", revoked))
		refused(revoked, "alice", 403, "token-invalid")
		time.Sleep(time.Hour + time.Second)
		refused(old, "alice", 403, "token-expired")
	})
}

func TestTokenBehindTheFence(t *testing.T) {
	issuer := onceTokens(t, onceStore(t), token.WithStrictFence())
	r := onceRequest("POST", "/", "", "One-Time-Token", onceIssue(t, issuer, "alice", "checkout"))
	onceWantProblem(t, onceServe(onceTokenGuard(issuer, &onceCounter{}), r), 409, "token-fenced")
}

func TestRetryWithASpentTokenGetsTheStoredResponse(t *testing.T) {
	issuer := onceTokens(t, onceStore(t))
	handler := onceInMemory(t, onceTokenGuard(issuer, &onceCounter{}))
	body, contentType := onceMultipart("one_time_token", onceIssue(t, issuer, "alice", "checkout"))
	onceWantRun(t, oncePost(handler, "k", body, "Content-Type", contentType), "run 1:"+body)
	onceWantReplay(t, oncePost(handler, "k", body, "Content-Type", contentType), "run 1:"+body)
}

func onceNonces(t testing.TB) *nonce.Issuer {
	t.Helper()
	issuer, err := nonce.NewIssuer(onceStore(t), [][]byte{[]byte(nonce.Random() + nonce.Random())})
	return servertest.Own(t, issuer, err)
}

func onceIdentity(r *http.Request) (httpguard.Identity, error) {
	client, err := onceUser(r)
	return httpguard.Identity{Client: client}, err
}

func TestIssueNonces(t *testing.T) {
	issuer := onceNonces(t)
	handler := httpguard.IssueNonces(issuer, onceIdentity, httpguard.WithBatchSize(2, 5), onceQuiet)
	for target, want := range map[string]int{"/": 2, "/?count=5": 5, "/?count=+1": 1} {
		w := onceServe(handler, onceRequest("POST", target, ""))
		var batch nonce.Batch
		if err := json.Unmarshal(w.Body.Bytes(), &batch); err != nil || len(batch.Nonces) != want || w.Header().Get("Cache-Control") != "no-store" {
			t.Fatalf("%s got %d %v %q", target, w.Code, w.Header(), w.Body)
		}
		for _, value := range batch.Nonces {
			for _, step := range []struct {
				client string
				want   error
			}{{"bob", nonce.ErrInvalid}, {"alice", nil}, {"alice", nonce.ErrReplay}} {
				if err := issuer.Redeem(t.Context(), "", step.client, value); !errors.Is(err, step.want) {
					t.Errorf("%s redeemed with %v, want %v", step.client, err, step.want)
				}
			}
		}
	}
	for _, count := range []string{"0", "-1", "6", "ten", "1.5", "99999999999999999999"} {
		onceWantProblem(t, onceServe(handler, onceRequest("GET", "/?count="+count, "")), 400, "count-malformed")
	}
	onceWantProblem(t, onceServe(handler, onceRequest("GET", "/", "", "User", "")), 401, "caller-unknown")
	onceWantProblem(t, onceServe(handler, onceRequest("HEAD", "/", "")), 405, "method-not-allowed")
}

func FuzzTokenRequest(f *testing.F) {
	body, contentType := onceMultipart("one_time_token", "guess")
	f.Add("", contentType, body)
	f.Add("", "multipart/form-data", "--\r\n")
	f.Add("", "application/x-www-form-urlencoded", "one_time_token=%zz&one_time_token=a")
	f.Add(`"guess"`, "", "")
	var counter onceCounter
	handler := onceTokenGuard(onceTokens(f, onceStore(f)), &counter, httpguard.WithMaxRequestBytes(500))
	f.Fuzz(func(t *testing.T, header, contentType, body string) {
		w := onceServe(handler, onceRequest("POST", "/", body, "One-Time-Token", header, "Content-Type", contentType))
		if counter.runs.Load() != 0 || w.Code < 400 || w.Code > 499 {
			t.Fatalf("with no token issued, got %d %s", w.Code, w.Body)
		}
	})
}
