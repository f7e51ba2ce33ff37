package bloom

import (
	"errors"
	"fmt"
)

// Layout is the arrangement of a filter's bits. Both layouts keep the same promises.
type Layout uint8

const (
	// Standard spreads a key's probes over its shard, using bits-and-blooms. It
	// takes the least memory.
	Standard Layout = iota

	// CacheLine keeps a key's probes in one cache line for each of the two
	// generations. It is faster, and takes more memory for the same rate.
	CacheLine
)

// String returns "standard" or "cache-line".
func (l Layout) String() string {
	switch l {
	case Standard:
		return "standard"
	case CacheLine:
		return "cache-line"
	default:
		return fmt.Sprintf("Layout(%d)", uint8(l))
	}
}

// Option configures [New], [SizeFor] and [CapacityFor].
type Option func(*config) error

type config struct{ layout Layout }

func newConfig(options []Option) (config, error) {
	var c config
	for _, option := range options {
		if option == nil {
			return config{}, errors.New("bloom: an option is nil; leave it out")
		}
		if err := option(&c); err != nil {
			return config{}, err
		}
	}
	return c, nil
}

// WithLayout sets the layout. The default is [Standard].
func WithLayout(layout Layout) Option {
	return func(c *config) error {
		if layout != Standard && layout != CacheLine {
			return fmt.Errorf("bloom: WithLayout: %v is unknown; use bloom.Standard or bloom.CacheLine", layout)
		}
		c.layout = layout
		return nil
	}
}
