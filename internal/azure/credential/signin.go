package credential

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

func (c *Credential) signIn(ctx context.Context) (*token, error) {
	id := c.identity.Load()
	if c.attempted {
		id = c.reloadIdentity(ctx)
	}
	c.attempted = true
	if err := c.findEndpoints(ctx); err != nil {
		return nil, err
	}
	main, err := c.fetch(ctx, id, id.settings.TenantID, c.endpoints.Audience)
	if err != nil {
		return nil, err
	}
	second, err := c.secondTenantToken(ctx, id, main.Token)
	if err != nil {
		return nil, err
	}
	t := &token{header: "Bearer " + main.Token}
	life := time.Until(main.ExpiresOn)
	if second.Token != "" {
		t.auxiliary = "Bearer " + second.Token
		life = min(life, time.Until(second.ExpiresOn))
	}
	// Azure judges expiry. A token that looks expired here is still tried, briefly.
	life = max(life, time.Second)
	t.renewAt = time.Now().Add(life - min(renewAhead, life/2))
	t.usableTo = time.Now().Add(life - min(expiryMargin, life/4))
	return t, nil
}

// secondTenantToken gets a token for the tenant that holds the nodes' network, if there is one.
func (c *Credential) secondTenantToken(ctx context.Context, id *identity, mainToken string) (azcore.AccessToken, error) {
	switch {
	case id.settings.NetworkTenantID == "" || id.method == identityFile:
		return azcore.AccessToken{}, nil
	case id.method == managedIdentity:
		return c.tokenFromVault(ctx, id, mainToken)
	}
	// Only a whole-VM update needs this token, so its absence must not stop the rest.
	second, err := c.fetch(ctx, id, id.settings.NetworkTenantID, c.endpoints.Audience)
	if err != nil {
		c.log.WarnContext(ctx, "going on without a token for networkResourceTenantID", "error", err)
	}
	return second, nil
}

func (c *Credential) fetch(ctx context.Context, id *identity, tenant, audience string) (azcore.AccessToken, error) {
	options := azcore.ClientOptions{Transport: c.client, Retry: policy.RetryOptions{MaxRetries: 2, RetryDelay: 500 * time.Millisecond, MaxRetryDelay: 5 * time.Second}}
	options.Cloud.ActiveDirectoryAuthorityHost = c.endpoints.Authority
	request := policy.TokenRequestOptions{Scopes: []string{audience + "/.default"}}
	if id.method == managedIdentity {
		options.Transport = c.metadata
		// The library keeps these tokens for the whole process, and only claims make it ask again.
		request.Claims = "{}"
	} else if host, isADFS := strings.CutSuffix(strings.TrimRight(c.endpoints.Authority, "/"), "/"+adfs); isADFS {
		options.Cloud.ActiveDirectoryAuthorityHost, tenant = host, adfs
	}
	credential, err := id.open(tenant, options)
	if err != nil {
		return azcore.AccessToken{}, fault.Unauthenticated.Errorf("cannot sign in as %s: %w", id.name, err)
	}
	got, err := credential.GetToken(ctx, request)
	if err != nil {
		return azcore.AccessToken{}, id.explain(err)
	}
	return got, nil
}

// explain replaces the library's error, which quotes whole responses, with one safe line.
func (id *identity) explain(err error) error {
	kind, reason := fault.Unavailable, err.Error()
	failed, ok := errors.AsType[*azidentity.AuthenticationFailedError](err)
	switch {
	case ok && failed.RawResponse != nil:
		var body struct {
			Code        string `json:"error"`
			Description string `json:"error_description"`
		}
		payload, _ := runtime.Payload(failed.RawResponse)
		_ = json.Unmarshal(payload, &body) // The status alone will do for a reply that is not JSON.
		status := failed.RawResponse.StatusCode
		reason = fmt.Sprintf("HTTP %d: %s", status, cmp.Or(body.Description, body.Code, http.StatusText(status)))
		if wait := azure.RetryAfter(failed.RawResponse.Header); wait > 0 && !isRefusal(status) {
			return &askedToWait{wait, kind.Errorf("cannot sign in as %s for %v, as Azure asks: %s", id.name, wait.Round(time.Second), id.scrub(reason))}
		}
		if isRefusal(status) && body.Code != "temporarily_unavailable" {
			kind = fault.Unauthenticated
		}
	case !ok && id.method == managedIdentity:
		// This is how the library reports a VM that has no system-assigned identity.
		kind = fault.Unauthenticated
	}
	if kind == fault.Unauthenticated {
		return kind.Errorf("Azure refused to sign in %s: %s; mend the credentials, which are read again without a restart", id.name, id.scrub(reason))
	}
	return kind.Errorf("cannot sign in as %s for now: %s", id.name, id.scrub(reason))
}

// askedToWait is a failed request of a sign-in, with its reply's Retry-After.
type askedToWait struct {
	wait time.Duration
	error
}

func (e *askedToWait) Unwrap() error { return e.error }

func isRefusal(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusForbidden
}

var tokenLike = regexp.MustCompile(`eyJ[\w.-]+|[\w.~+=-]{64,}`)

// scrub keeps the first line of a message and hides what a server may have echoed.
func (id *identity) scrub(text string) string {
	const longest = 400
	if secret := string(id.settings.ClientSecret); secret != "" {
		text = strings.NewReplacer(secret, "[hidden]", url.QueryEscape(secret), "[hidden]").Replace(text)
	}
	text, _, _ = strings.Cut(tokenLike.ReplaceAllString(text, "[hidden]"), "\n")
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), longest)]), "")
}
