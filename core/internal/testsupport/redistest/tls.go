package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// authority signs the servers' certificates.
var authority = sync.OnceValues(func() (*x509.Certificate, *ecdsa.PrivateKey) {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	template.Subject.CommonName = "redistest"
	der, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certificate, _ := x509.ParseCertificate(der)
	return certificate, key
})

// TrustCertificates makes this process trust those of TLS. Call it from TestMain,
// before any other is verified.
func TrustCertificates() {
	certificate, _ := authority()
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	_ = os.Setenv("GODEBUG", "x509usefallbackroots=1") // the name is valid
	x509.SetFallbackRoots(roots)
}

// Certificate returns one for a host, followed by its key, as PEM.
func Certificate(t testing.TB, host string) []byte {
	signer, key := authority()
	template := &x509.Certificate{SerialNumber: big.NewInt(2), NotAfter: signer.NotAfter, DNSNames: []string{host}}
	if ip := net.ParseIP(host); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return append(certificate, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
}

// TLS returns the lines that make a server speak TLS on a port, with a
// certificate for one host.
func TLS(t testing.TB, port, host string) []string {
	signer, _ := authority()
	file, ca := filepath.Join(t.TempDir(), "redis.pem"), filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(file, Certificate(t, host), 0o600))
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signer.Raw}), 0o600))
	return []string{"tls-port " + port, "tls-cert-file " + file, "tls-key-file " + file, "tls-ca-cert-file " + ca, "tls-auth-clients no"}
}
