package sim

import (
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Principal is an identity, the ways to prove it, and its role.
type Principal struct {
	ClientID string

	Secrets      []string
	Certificates []*x509.Certificate // RSA
	// FederatedTokens are the assertions accepted for workload identity.
	FederatedTokens []string
	// SystemAssigned makes this the identity that instance metadata gives by default.
	SystemAssigned bool
	// IdentityID is the resource ID that makes this a user-assigned identity of every node.
	IdentityID string

	// Actions are what the role allows, with * as a wildcard. Nil allows everything.
	Actions []string
	// NotActions are taken out of Actions.
	NotActions []string
	// Groups, if any, are the resource groups on which the role is assigned. Else it is on every subscription.
	Groups []string
}

// SetPrincipal adds a principal or replaces the one with its client ID. That
// rotates credentials, and changes a role at once. Issued tokens stay valid.
func (c *Cloud) SetPrincipal(p Principal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.principals[keyOf(p.ClientID)] = &p
}

func (p *Principal) objectID() string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(p.ClientID)).String()
}

// whyNot says why the form does not prove this identity, or nothing if it does.
func (p *Principal) whyNot(form url.Values) string {
	assertion := form.Get("client_assertion")
	switch {
	case assertion == "" && !slices.Contains(p.Secrets, form.Get("client_secret")):
		return "AADSTS7000215: Invalid client secret provided."
	case assertion == "":
		return ""
	case form.Get("client_assertion_type") != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer":
		return "AADSTS900144: The request body must contain the following parameter: 'client_assertion_type'."
	case !slices.Contains(p.FederatedTokens, strings.TrimSpace(assertion)) && !p.signed(assertion):
		return "AADSTS700027: The client assertion matches no certificate or federated credential of the application, or has expired."
	}
	return ""
}

// signed reports whether the JWT is about this principal, unexpired, and signed by one of its certificates.
func (p *Principal) signed(jwt string) bool {
	parts := strings.Split(jwt, ".")
	if len(parts) != 3 {
		return false
	}
	var claims struct {
		Sub string
		Exp float64
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil {
		return false
	}
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	if err != nil || !strings.EqualFold(claims.Sub, p.ClientID) || int64(claims.Exp) <= time.Now().Unix() {
		return false
	}
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	return slices.ContainsFunc(p.Certificates, func(certificate *x509.Certificate) bool {
		key, isRSA := certificate.PublicKey.(*rsa.PublicKey)
		return isRSA && time.Now().Before(certificate.NotAfter) &&
			(rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) == nil || rsa.VerifyPSS(key, crypto.SHA256, digest[:], signature, nil) == nil)
	})
}
