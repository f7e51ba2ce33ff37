package redisstore_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/servers"
	"github.com/onceward/onceward/internal/servers/servertest"
	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/redisstore"
)

// It is not parallel, since it counts the process's goroutines.
func TestGoroutinesAreBoundedWhileThereIsNoPrimary(t *testing.T) {
	group := servertest.Sentinel(t, servers.DefaultRedis)
	store := open(t, group.URL())
	before := runtime.NumGoroutine()
	group.Replica.Kill()
	group.Primary.Kill()
	servertest.Eventually(t, "the sentinels agree that the primary is down", func() bool {
		status, _ := group.Sentinels[0].Info(t.Context(), "master0")
		return strings.Contains(status, "status=odown")
	})
	if after := runtime.NumGoroutine(); after > before+50 {
		t.Errorf("%d goroutines became %d", before, after)
	}
	expectUnavailable(t, store, fresh())

	must(t, group.Primary.Restart(t.Context()))
	awaitService(t, store)
}

func TestFailoverIsFollowedWithoutWaitingForSilentServers(t *testing.T) {
	t.Parallel()
	group := servertest.Sentinel(t, servers.DefaultRedis)
	// The URL names only the sentinel that falls silent, and no wait could time out.
	store := open(t, group.Sentinels[0].URL()+"?master_set="+servers.MasterSet, redisstore.WithTimeout(time.Hour))
	must(t, group.Replica.AwaitSync(t.Context(), group.Primary))
	must(t, group.Replica.Lag(t.Context(), group.Primary))
	forgotten := fresh()
	expectOnceBack(t, store, forgotten, tiers.Won)

	must(t, group.Sentinels[0].Freeze())
	must(t, group.Primary.Freeze())
	silent := group.Primary
	defer silent.Kill() // if the store is still waiting, this lets it close
	group.Sentinels = group.Sentinels[1:]
	must(t, group.AwaitFailover(t.Context()))
	servertest.Eventually(t, "the loss is seen", func() bool { return store.Stats().Losses > 0 })
	expectOnceBack(t, store, forgotten, tiers.Fenced)
	awaitService(t, store)
}

func TestPrimaryIsKeptWhileNoSentinelAnswers(t *testing.T) {
	t.Parallel()
	group := servertest.Sentinel(t, servers.DefaultRedis)
	store, held := open(t, group.URL()), fresh()
	expectOnceBack(t, store, held, tiers.Won)
	for _, sentinel := range group.Sentinels {
		sentinel.Kill()
	}
	if _, err := tryOpen(t, group.URL()); !errors.Is(err, tiers.ErrUnavailable) {
		t.Errorf("Open: got %v, want unavailable", err)
	}
	do(t, group.Primary, "CLIENT", "KILL", "TYPE", "normal")
	expectOnceBack(t, store, held, tiers.Taken)
}

func TestSentinelCredentials(t *testing.T) {
	t.Parallel()
	group := servertest.Sentinel(t, servers.DefaultRedis)
	for _, sentinel := range group.Sentinels {
		do(t, sentinel, append([]string{"ACL", "SETUSER", "asker", "on", ">secret", "-@all"}, documented(t, "sentinel's user needs `([^`]*)`")...)...)
	}
	as := func(password string) redisstore.Option {
		return redisstore.WithClientOptions(func(option *rueidis.ClientOption) {
			option.Sentinel.Username, option.Sentinel.Password = "asker", password
		})
	}
	awaitService(t, open(t, group.URL()+"&db=1", as("secret")))

	_, err := tryOpen(t, group.URL(), as("mistaken"))
	expectWords(t, err, "sentinel "+group.Sentinels[0].Addr, "WRONGPASS")
	_, err = tryOpen(t, group.Sentinels[0].URL()+"?master_set=other")
	expectWords(t, err, `"other"`, "No such master")
}
