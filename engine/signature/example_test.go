package signature_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log"
	"net/http"

	"github.com/onceward/onceward/engine/signature"
)

func Example() {
	secret := make([]byte, 32)
	rand.Read(secret)
	key := signature.Key{ID: "till-1", Tenant: "acme", Client: "till", Secret: secret}

	signer, err := signature.NewSigner(key)
	if err != nil {
		log.Fatal(err)
	}
	body := []byte(`{"amount":10}`)
	request, err := http.NewRequest(http.MethodPost, "https://api.example.com/payments", bytes.NewReader(body))
	if err != nil {
		log.Fatal(err)
	}
	if err := signer.Sign(request, body); err != nil {
		log.Fatal(err)
	}

	keys, err := signature.NewKeyring(key)
	if err != nil {
		log.Fatal(err)
	}
	verifier, err := signature.NewVerifier(keys, signature.WithPublicOrigin("https://api.example.com"))
	if err != nil {
		log.Fatal(err)
	}
	proofs, err := verifier.Verify(request, body)
	fmt.Println(proofs[0].Tenant, proofs[0].Client, err)

	_, err = verifier.Verify(request, []byte(`{"amount":99}`))
	fmt.Println(err)
	// Output:
	// acme till <nil>
	// signature: invalid: the body does not match Content-Digest
}
