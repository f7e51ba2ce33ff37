package nonce_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"

	"github.com/onceward/onceward/engine/nonce"
	"github.com/onceward/onceward/tiers/memstore"
)

func ExampleIssuer() {
	store, err := memstore.New()
	if err != nil {
		log.Fatal(err)
	}
	key := make([]byte, 32) // In a service, one secret shared by every instance.
	rand.Read(key)
	issuer, err := nonce.NewIssuer(store, [][]byte{key})
	if err != nil {
		log.Fatal(err)
	}
	batch, err := issuer.Issue("acme", "app", 10)
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	fmt.Println(issuer.Redeem(ctx, "acme", "app", batch.Nonces[3]))
	fmt.Println(errors.Is(issuer.Redeem(ctx, "acme", "app", batch.Nonces[3]), nonce.ErrReplay))
	// Output:
	// <nil>
	// true
}

func ExampleChainVerifier() {
	ctx := context.Background()
	store, err := memstore.New()
	if err != nil {
		log.Fatal(err)
	}
	verifier, err := nonce.NewChainVerifier(store)
	if err != nil {
		log.Fatal(err)
	}
	device, err := nonce.NewChain([]byte(nonce.Random()), 1000)
	if err != nil {
		log.Fatal(err)
	}
	if err := verifier.Enroll(ctx, "acme", "meter-7", device.Commitment()); err != nil {
		log.Fatal(err)
	}

	for _, n := range []int{1, 3, 3} { // Link 2 is lost on the way.
		link, err := device.Link(n)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(n, verifier.Advance(ctx, "acme", "meter-7", link) == nil)
	}
	// Output:
	// 1 true
	// 3 true
	// 3 false
}

func ExampleTracer() {
	tracer, err := nonce.NewTracer("till-7")
	if err != nil {
		log.Fatal(err)
	}
	trace, err := nonce.ParseTrace(tracer.Next())
	fmt.Println(trace.Client, trace.Sequence, err)
	// Output: till-7 1 <nil>
}
