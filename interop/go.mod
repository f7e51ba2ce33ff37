module github.com/onceward/onceward/interop

go 1.26.0

require github.com/onceward/onceward v0.0.0

require (
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/hashicorp/go-retryablehttp v0.7.8 // indirect
	github.com/standard-webhooks/standard-webhooks/libraries v1.3.0 // indirect
	github.com/stripe/stripe-go/v85 v85.2.0 // indirect
)

replace github.com/onceward/onceward => ../
