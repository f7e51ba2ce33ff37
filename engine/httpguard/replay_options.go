package httpguard

const nonceHeadersName = "NonceHeaders"

type replayConfig struct{}

func defaultReplayConfig() replayConfig { return replayConfig{} }
