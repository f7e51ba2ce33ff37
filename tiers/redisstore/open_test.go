package redisstore_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/servers"
	"github.com/onceward/onceward/internal/servers/servertest"
	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/redisstore"
)

func TestBadOptionsAreNamed(t *testing.T) {
	t.Parallel()
	server, client := servertest.Redis(t), redisstore.WithClientOptions
	for name, option := range map[string]redisstore.Option{
		"nil":               nil,
		"WithNamespace":     redisstore.WithNamespace("{a}"),
		"WithTimeout":       redisstore.WithTimeout(0),
		"WithMaxQueued":     redisstore.WithMaxQueued(0),
		"WithPartitions":    redisstore.WithPartitions(1025),
		"WithReplicaAcks":   redisstore.WithReplicaAcks(-1),
		"WithLogger":        redisstore.WithLogger(nil),
		"WithClientOptions": client(nil),
		"ConnLifetime":      client(func(o *rueidis.ClientOption) { o.ConnLifetime = time.Minute }),
		"EnableRedirect":    client(func(o *rueidis.ClientOption) { o.Standalone.EnableRedirect = true }),
		"ReplicaOnly":       client(func(o *rueidis.ClientOption) { o.ReplicaOnly = true }),
		"SendToReplicas":    client(func(o *rueidis.ClientOption) { o.SendToReplicas = func(rueidis.Completed) bool { return true } }),
	} {
		_, err := tryOpen(t, server.URL(), option)
		expectWords(t, err, name)
	}
}

func TestURLs(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	do(t, server, "ACL", "SETUSER", "app", "on", ">s3cr/t", "~*", "+@all")
	claim := fresh()
	expect(t, open(t, "redis://app:s3cr%2Ft@"+server.Addr+"/2"), claim, tiers.Won)
	expect(t, open(t, ` "REDIS://`+server.Addr+"/2\"\n"), claim, tiers.Taken)
	expect(t, open(t, server.URL()), claim, tiers.Won)
	expect(t, open(t, server.URL(), redisstore.WithNamespace("other")), claim, tiers.Won)

	for url, words := range map[string]string{
		"":                                  "malformed",
		server.Addr:                         "redis://",
		"http://" + server.Addr:             "scheme",
		server.URL() + "/s3cr":              "database number",
		"redis://app:s3cr/t@" + server.Addr: "percent-encoded",
		"redis://app:s3cr@" + server.Addr:   "WRONGPASS",
		server.URL() + "?addr=:s3cr@[::1]":  "host:port",
	} {
		_, err := tryOpen(t, url)
		expectWords(t, err, words)
		if strings.Contains(err.Error(), "s3cr") {
			t.Errorf("the error shows the password: %v", err)
		}
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // for its loopback certificate
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	must(t, err)
	file := filepath.Join(t.TempDir(), "server.pem")
	must(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	port, err := servers.FreePort()
	must(t, err)
	servertest.Redis(t, "--tls-port", strconv.Itoa(port), "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")

	url := "rediss://127.0.0.1:" + strconv.Itoa(port)
	_, err = tryOpen(t, url)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Fatalf("an unknown certificate gave %v", err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	expect(t, open(t, url, redisstore.WithClientOptions(func(o *rueidis.ClientOption) { o.TLSConfig.RootCAs = roots })), fresh(), tiers.Won)
}

func TestOpenEndsWithItsContext(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	must(t, server.Freeze())
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := redisstore.Open(ctx, server.URL(), redisstore.WithTimeout(time.Hour))
	if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, redisstore.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}
