package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/onceward/onceward/engine/dedupe"
	"github.com/onceward/onceward/tiers/memstore"
)

func Example() {
	store, err := memstore.New()
	if err != nil {
		log.Fatal(err)
	}
	guard, err := dedupe.New(store)
	if err != nil {
		log.Fatal(err)
	}

	post := func(ctx context.Context, user string, body []byte) error {
		content, err := dedupe.FingerprintJSON(body)
		if err != nil {
			return err
		}
		attempt, err := guard.Admit(ctx, "comment", user, content)
		if err != nil {
			return err // dedupe.ErrDuplicate, for attempt.Remaining longer
		}
		err = saveComment(body)
		if errors.Is(err, errRejected) { // after a timeout it may have been saved
			return errors.Join(err, guard.Release(ctx, attempt))
		}
		return err
	}
	fmt.Println(post(context.Background(), "user-7", []byte(`{"post":1,"text":"hi"}`)))
	fmt.Println(post(context.Background(), "user-7", []byte(`{ "text": "hi", "post": 1 }`)))
	// Output:
	// saved {"post":1,"text":"hi"}
	// <nil>
	// dedupe: the same action was made a moment ago
}

var errRejected = errors.New("the comment is too long")

func saveComment(body []byte) error {
	if len(body) > 1000 {
		return errRejected
	}
	_, err := fmt.Printf("saved %s\n", body)
	return err
}

func ExampleWithLimit() {
	store, err := memstore.New()
	if err != nil {
		log.Fatal(err)
	}
	guard, err := dedupe.New(store, dedupe.WithLimit(2), dedupe.WithWindow(time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		attempt, err := guard.Admit(context.Background(), "resend-code", "user-7")
		fmt.Println(attempt.Count, attempt.Remaining.Round(time.Hour), err == nil)
	}
	// Output:
	// 1 1h0m0s true
	// 2 1h0m0s true
	// 3 1h0m0s false
}
