package redisstore_test

import (
	"crypto/rand"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/onceward/onceward/internal/servers"
	"github.com/onceward/onceward/internal/servers/servertest"
	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/redisstore"
	"github.com/onceward/onceward/tiers/storetest"
)

func runContract(t *testing.T, url string, options ...redisstore.Option) {
	storetest.Run(t, func(t *testing.T) tiers.Store {
		return open(t, url, append(options, redisstore.WithNamespace("onceward:"+rand.Text()))...)
	})
}

// leastUser creates the user that the operations page describes, and returns a URL for it.
func leastUser(t *testing.T, server *servers.Redis) string {
	page, err := os.ReadFile("../../docs/operations.md")
	must(t, err)
	command := strings.Fields(regexp.MustCompile("ACL SETUSER onceward [^`]*").FindString(string(page)))
	if len(command) == 0 {
		t.Fatal("the operations page shows no ACL SETUSER")
	}
	do(t, server, command...)
	return "redis://onceward:PASSWORD@" + server.Addr + "/1"
}

func TestContract(t *testing.T) {
	for _, flavour := range flavours {
		t.Run(flavour.String(), func(t *testing.T) {
			t.Parallel()
			runContract(t, servertest.RedisFlavour(t, flavour).URL())
		})
	}
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		runContract(t, servertest.Cluster(t, servers.Redis8, servers.ClusterShape{Primaries: 3}).URL())
	})
	t.Run("sentinel with acknowledgements", func(t *testing.T) {
		t.Parallel()
		runContract(t, servertest.Sentinel(t, servers.DefaultRedis).URL(), redisstore.WithReplicaAcks(1))
	})
	t.Run("least ACL", func(t *testing.T) {
		t.Parallel()
		runContract(t, leastUser(t, servertest.RedisFlavour(t, servers.Redis8)))
	})
}
