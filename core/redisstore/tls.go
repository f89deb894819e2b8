package redisstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// tlsDialer returns nil, which is go-redis's own dialer, without TLS.
func tlsDialer(config *tls.Config, timeout time.Duration) func(ctx context.Context, network, addr string) (net.Conn, error) {
	if config == nil {
		return nil
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(addr)
		conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: max(timeout, 0)}, Config: configFor(config, host)}).DialContext(ctx, network, addr)
		if secured, ok := conn.(*tls.Conn); ok && err == nil {
			return checkedConn{secured}, nil
		}
		return nil, err
	}
}

// configFor accepts a certificate for the host that is dialled, and one for the
// URL's first host: the servers of a Sentinel or Cluster have either.
func configFor(config *tls.Config, host string) *tls.Config {
	if config.InsecureSkipVerify || host == config.ServerName {
		return config
	}
	own := config.Clone()
	if _, err := netip.ParseAddr(host); err != nil {
		own.ServerName = host
	}
	own.InsecureSkipVerify = true // in favour of the check below
	own.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{DNSName: host, Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if state.PeerCertificates[0].VerifyHostname(config.ServerName) == nil {
			options.DNSName = config.ServerName
		}
		if _, err := state.PeerCertificates[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return own
}

// checkedConn lets go-redis's pool look at the socket under TLS, and so drop a
// connection that the server closed while it was idle. A script that is sent on
// such a one cannot be sent again.
type checkedConn struct{ *tls.Conn }

func (c checkedConn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.NetConn().(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}
