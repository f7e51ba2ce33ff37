package redisstore

import "slices"

// maxDiscovered limits the sentinels that are asked besides those in the URL.
const maxDiscovered = 16

// opinion is one sentinel's latest answer.
type opinion struct {
	sentinel string
	err      error

	primary    string
	epoch      uint64 // rises with every failover
	peers      []string
	inMajority bool // it is in touch with most of its peers
}

// believe picks the answer that knows of the latest failover.
func believe(held opinion, answers []opinion) opinion {
	var best *opinion
	for _, said := range answers {
		// Epochs start again when sentinels are set up anew. One that is cut off is merely behind.
		if said.epoch < held.epoch && !said.inMajority {
			continue
		}
		if best == nil || said.epoch > best.epoch || said.epoch == best.epoch && said.primary == held.primary {
			best = &said
		}
	}
	if best == nil {
		return held
	}
	return *best
}

// acquaintances lists the sentinels worth asking: the named ones, those that
// answer, and those that they know.
func acquaintances(named []string, answers []opinion) []string {
	all := slices.Clone(named)
	add := func(sentinel string) {
		if len(all) < len(named)+maxDiscovered && !slices.Contains(all, sentinel) {
			all = append(all, sentinel)
		}
	}
	for _, said := range answers {
		add(said.sentinel)
	}
	for _, said := range answers {
		for _, peer := range said.peers {
			add(peer)
		}
	}
	return all
}
