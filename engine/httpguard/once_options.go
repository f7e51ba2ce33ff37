package httpguard

// onceConfig holds the settings of the idempotency, duplicate-submit and token middleware.
type onceConfig struct{}

func defaultOnceConfig() onceConfig { return onceConfig{} }
