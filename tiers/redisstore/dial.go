package redisstore

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/redis/rueidis"
)

// dialFunc is the type of rueidis's DialCtxFn.
type dialFunc func(ctx context.Context, address string, dialer *net.Dialer, secure *tls.Config) (net.Conn, error)

// dialFor dials as rueidis would with these options.
func dialFor(option rueidis.ClientOption) dialFunc {
	return func(ctx context.Context, address string, dialer *net.Dialer, secure *tls.Config) (conn net.Conn, err error) {
		switch {
		case option.DialCtxFn != nil:
			conn, err = option.DialCtxFn(ctx, address, dialer, secure)
		case option.DialFn != nil:
			conn, err = option.DialFn(address, dialer, secure)
		case secure != nil:
			conn, err = (&tls.Dialer{NetDialer: dialer, Config: secure}).DialContext(ctx, "tcp", address)
		default:
			conn, err = dialer.DialContext(ctx, "tcp", address)
		}
		if err == nil && option.DisableTCPNoDelay {
			allowDelay(conn)
		}
		return conn, err
	}
}

// allowDelay stands in for rueidis, which cannot see through a leasedConn.
func allowDelay(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetNoDelay(false)
	}
}

// during ends every dial and connection when life ends. Closing a rueidis client
// misses a connection that is still being made, which then stays open for good.
func (dial dialFunc) during(life context.Context) dialFunc {
	return func(ctx context.Context, address string, dialer *net.Dialer, secure *tls.Config) (net.Conn, error) {
		if life.Err() != nil {
			return nil, net.ErrClosed
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		conn, err := dial(ctx, address, dialer, secure)
		if err != nil && life.Err() != nil {
			return nil, net.ErrClosed // not the cancellation, which a caller would take for its own
		}
		if err != nil {
			return nil, err
		}
		return leasedConn{conn, context.AfterFunc(life, func() { conn.Close() })}, nil
	}
}

type leasedConn struct {
	net.Conn
	release func() bool
}

func (c leasedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
