package signature_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/onceward/onceward/engine/signature"
)

var webhookSecret = "whsec_" + base64.StdEncoding.EncodeToString(newKey.Secret)

func webhookVerifierOf(secret string, options ...signature.Option) *signature.WebhookVerifier {
	return must(signature.NewWebhookVerifier([]string{secret}, append(options, stillNow)...))
}

func webhookHeader(id, timestamp string, signatures ...string) http.Header {
	return http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {timestamp}, "Webhook-Signature": signatures}
}

func TestWebhookVerification(t *testing.T) {
	const at = "1800000000"
	good, old := "v1,"+macOf(newKey.Secret, "e1."+at+".{}"), "v1,"+macOf(oldKey.Secret, "e1."+at+".{}")
	signed := func(id, timestamp string) http.Header {
		return webhookHeader(id, timestamp, "v1,"+macOf(newKey.Secret, id+"."+timestamp+".{}"))
	}
	for name, c := range map[string]struct {
		header http.Header
		want   error
	}{
		"one":             {webhookHeader("e1", at, good), nil},
		"old then new":    {webhookHeader("e1", at, old+" "+good), nil},
		"new then old":    {webhookHeader("e1", at, good+" "+old), nil},
		"two lines":       {webhookHeader("e1", at, old, good), nil},
		"lines joined":    {webhookHeader("e1", at, good+", "+old), nil},
		"among junk":      {webhookHeader("e1", at, "v9,AAAA v1,! v1 "+good), nil},
		"oldest":          {signed("e1", "1799999700"), nil},
		"newest":          {signed("e1", "1800000300"), nil},
		"too old":         {signed("e1", "1799999699"), signature.ErrStale},
		"too new":         {signed("e1", "1800000301"), signature.ErrFuture},
		"milliseconds":    {signed("e1", at+"000"), signature.ErrFuture},
		"only old":        {webhookHeader("e1", at, old), signature.ErrInvalid},
		"other version":   {webhookHeader("e1", at, "v2"+good[2:]), signature.ErrInvalid},
		"other id":        {webhookHeader("e2", at, good), signature.ErrInvalid},
		"other timestamp": {webhookHeader("e1", "1800000001", good), signature.ErrInvalid},
		"unsigned":        {nil, signature.ErrUnsigned},
		"no id":           {signed("", at), signature.ErrMalformed},
		"full stop in id": {signed("e.1", at), signature.ErrMalformed},
		"long id":         {signed(strings.Repeat("e", 257), at), signature.ErrMalformed},
		"huge timestamp":  {signed("e1", "9223372036854775807"), signature.ErrMalformed},
		"nine signatures": {webhookHeader("e1", at, strings.Repeat(good+" ", 9)), signature.ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			delivery, err := webhookVerifierOf(webhookSecret).Verify(c.header, []byte("{}"))
			wantError(t, err, c.want, "")
			if err == nil && (delivery.ID != "e1" || fmt.Sprint(delivery.Timestamp.Unix()) != c.header.Get("Webhook-Timestamp")) {
				t.Errorf("delivery is %+v", delivery)
			}
		})
	}
}

func TestWebhookSecretSpellings(t *testing.T) {
	header := webhookHeader("e1", "1800000000", "v1,"+macOf(newKey.Secret, "e1.1800000000.{}"))
	for _, secret := range []string{webhookSecret[6:], webhookSecret + "\n", `"` + webhookSecret + `"`, strings.TrimRight(webhookSecret, "=")} {
		if _, err := webhookVerifierOf(secret).Verify(header, []byte("{}")); err != nil {
			t.Errorf("%q: %v", secret, err)
		}
	}
}

func TestAsymmetricWebhooks(t *testing.T) {
	const content = "e1.1800000000.{}"
	sign := func(message []byte) string {
		return base64.StdEncoding.EncodeToString(ed25519.Sign(privateKey.PrivateKey, message))
	}
	v1a := "v1a," + sign([]byte(content))
	for _, c := range []struct {
		signature, body string
		want            error
	}{
		{v1a, "{}", nil},
		{v1a, "[]", signature.ErrInvalid},
		{"v1," + macOf(publicKey.PublicKey, content), "{}", signature.ErrInvalid},
	} {
		verifier := webhookVerifierOf("whpk_" + base64.StdEncoding.EncodeToString(publicKey.PublicKey))
		_, err := verifier.Verify(webhookHeader("e1", "1800000000", c.signature), []byte(c.body))
		wantError(t, err, c.want, "")
	}
}

func FuzzWebhookHeaders(f *testing.F) {
	good := "v1," + macOf(newKey.Secret, "e1.1800000000.{}")
	f.Add("e1", "1800000000", good)
	f.Add("e1", " 01800000000", "v1a,AAAA , "+good)
	verifier := webhookVerifierOf(webhookSecret)
	f.Fuzz(func(t *testing.T, id, timestamp, signatures string) {
		delivery, err := verifier.Verify(webhookHeader(id, timestamp, signatures), []byte("{}"))
		if err == nil && (delivery.ID != "e1" || !delivery.Timestamp.Equal(now)) {
			t.Errorf("accepted %+v, which nobody signed", delivery)
		}
	})
}
