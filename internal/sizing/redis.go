package sizing

// Bytes of used_memory for each nonce on Redis 7.0, in a namespace of eight letters.
const (
	keyBytes    = 130
	packedBytes = 78
)

// Redis sizes the server, if that is the store.
type Redis struct {
	// BytesPerNonce and Bytes are for Redis 7.0. Later versions take less.
	BytesPerNonce int
	Bytes         int64

	// ClaimsPerSecond and ReadsPerSecond are what fresh traffic asks of it.
	// The reads follow false positives of the Bloom filter.
	ClaimsPerSecond int
	ReadsPerSecond  float64
}

func planRedis(load Load, plan Plan) Redis {
	redis := Redis{BytesPerNonce: keyBytes, ClaimsPerSecond: load.Rate, ReadsPerSecond: plan.Bloom.FalsePositivesPerSecond}
	if load.PerTimestamp {
		redis.BytesPerNonce, redis.ReadsPerSecond = packedBytes, 0
	}
	redis.Bytes = plan.LiveNonces * int64(redis.BytesPerNonce)
	return redis
}
