package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/signature"
)

type client struct {
	out     io.Writer
	url     string
	network *network
	http    *http.Client
}

func newClient(out io.Writer, url string, base http.RoundTripper, key signature.Key) (*client, error) {
	signer, err := signature.NewSigner(key)
	if err != nil {
		return nil, err
	}
	between := &network{base: base}
	transport, err := httpguard.NewTransport(signer, between)
	if err != nil {
		return nil, err
	}
	return &client{out, url, between, &http.Client{Transport: transport}}, nil
}

func (c *client) walkThrough(ctx context.Context) error {
	fmt.Fprintln(c.out, "\n1. A payment: signed, with an idempotency key.")
	if err := c.report(c.pay(ctx, "key-1", "order-1", 1999)); err != nil {
		return err
	}

	fmt.Fprintln(c.out, "\n2. A replay: someone who captured that request sends it again.")
	if err := c.report(read(c.network.resend(ctx))); err != nil {
		return err
	}

	fmt.Fprintln(c.out, "\n3. A retry: the response is lost, so the client signs afresh and sends the same key.")
	c.network.loseNext.Store(true)
	if err := c.report(c.pay(ctx, "key-2", "order-2", 4500)); err != nil {
		return err
	}

	fmt.Fprintln(c.out, "\n4. A double click: the same payment twice at once, each with its own key.")
	answers := make([]answer, 2)
	var clicks sync.WaitGroup
	for i := range answers {
		clicks.Go(func() { answers[i] = c.pay(ctx, fmt.Sprint("key-", 3+i), "order-3", 250) })
	}
	clicks.Wait()
	slices.SortFunc(answers, func(a, b answer) int { return a.status - b.status })
	if err := c.report(answers...); err != nil {
		return err
	}

	fmt.Fprintln(c.out, "\n5. A mistake: the first key again, with another amount.")
	return c.report(c.pay(ctx, "key-1", "order-1", 9999))
}

func (c *client) pay(ctx context.Context, key, order string, cents int64) answer {
	body, err := json.Marshal(payment{Order: order, Cents: cents})
	if err != nil {
		return answer{err: err}
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+"/payments", bytes.NewReader(body))
	if err != nil {
		return answer{err: err}
	}
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Idempotency-Key", key)
	return read(c.http.Do(r))
}

type answer struct {
	status int
	text   string
	err    error
}

func read(response *http.Response, err error) answer {
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	text := string(bytes.TrimSpace(body))
	var problem struct{ Title string }
	if json.Unmarshal(body, &problem) == nil && problem.Title != "" {
		text = problem.Title
	}
	if response.Header.Get("Idempotent-Replayed") == "true" {
		text += " (the stored response)"
	}
	return answer{response.StatusCode, text, err}
}

func (c *client) report(answers ...answer) error {
	for _, a := range answers {
		if a.err != nil {
			return a.err
		}
		fmt.Fprintf(c.out, "   %d %s\n", a.status, a.text)
	}
	return nil
}
