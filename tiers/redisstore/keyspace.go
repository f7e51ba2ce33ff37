package redisstore

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/onceward/onceward/tiers"
)

// Everything in this file is part of the stored format.

const (
	clusterSlots = 16384

	// Tools that split the slots evenly round the borders either way. This keeps
	// a partition clear of the border that it starts at.
	slotOffset = 8

	// The packed layout spreads each second over at least this many sets.
	setsPerSecond = 8

	// A set takes no more members once it has this many, which bounds the pause
	// when Redis frees it.
	setCapacity = 1 << 16

	// memberSize is the longest string that Redis fits in 16 bytes of memory.
	memberSize = 14
)

// keyspace names the keys of one partition.
type keyspace struct {
	marker, ack        string
	claim, record, set string // prefixes
	shards             uint64 // sets per second
}

func newKeyspace(namespace, hashTag string, partitions int) keyspace {
	prefix := namespace + ":" + hashTag
	return keyspace{
		marker: prefix + "marker", ack: prefix + "ack",
		claim: prefix + "c", record: prefix + "r", set: prefix + "s",
		shards: uint64((setsPerSecond + partitions - 1) / partitions),
	}
}

// placement is the same in every process, so it has no seed. Its low half picks
// the partition and its high half the shard.
func placement(key *tiers.Key) uint64 { return xxhash.Sum64(key[:]) }

func partitionOf(key *tiers.Key, partitions int) int {
	if partitions == 1 {
		return 0
	}
	return int(uint32(placement(key)) % uint32(partitions))
}

// setID is a set of the packed layout.
type setID struct {
	second int64
	shard  uint64
}

func (k *keyspace) setOf(claim *tiers.Claim) setID {
	return setID{claim.Timestamp.Unix(), placement(&claim.Key) >> 32 % k.shards}
}

func (k *keyspace) appendSetName(name []byte, id setID) []byte {
	name = strconv.AppendInt(append(name, k.set...), id.second, 10)
	return strconv.AppendUint(append(name, '.'), id.shard, 10)
}

// member folds a key into 112 bits, which need only tell it from the others in its set.
func member(key *tiers.Key) [memberSize]byte {
	folded := [memberSize]byte(key[:])
	rest := uint64(binary.LittleEndian.Uint16(key[memberSize:])) * 0x9e3779b97f4a7c15
	binary.LittleEndian.PutUint64(folded[:], binary.LittleEndian.Uint64(folded[:])^rest)
	return folded
}

// holdsData reports whether name is a claim, a record or a set of this partition.
func (k *keyspace) holdsData(name string) bool {
	for _, prefix := range [...]string{k.claim, k.record} {
		if len(name) == len(prefix)+len(tiers.Key{}) && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	id, ok := strings.CutPrefix(name, k.set)
	return ok && strings.Trim(id, "-.0123456789") == ""
}

// hashTags returns for each partition the first base-36 number, in braces, that
// hashes to its slot. The slots are evenly spaced.
func hashTags(partitions int) []string {
	wanted := make(map[uint16]int, partitions)
	for i := range partitions {
		wanted[uint16(i*clusterSlots/partitions+slotOffset)] = i
	}
	tags := make([]string, partitions)
	var tag []byte
	for n := int64(0); len(wanted) > 0; n++ {
		tag = strconv.AppendInt(tag[:0], n, 36)
		slot := crc16(tag) % clusterSlots
		if i, ok := wanted[slot]; ok {
			tags[i] = "{" + string(tag) + "}"
			delete(wanted, slot)
		}
	}
	return tags
}

// crc16 is the XMODEM checksum, by which Redis Cluster assigns slots.
func crc16(data []byte) (sum uint16) {
	for _, b := range data {
		sum ^= uint16(b) << 8
		for range 8 {
			sum = sum<<1 ^ sum>>15*0x1021
		}
	}
	return sum
}
