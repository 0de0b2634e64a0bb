package kube

import (
	"context"
	"crypto/sha256"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// Strangers' tokens cannot make a plugin ask the API more often than this.
	reviewQPS, reviewBurst = 2, 10
	// grantMemory is how long a caller that has lost its right is still let in. The kubelet allows five minutes.
	grantMemory = 2 * time.Minute
	// regularMemory outlasts any interval between scrapes.
	regularMemory = time.Hour
)

// A Gate lets in the callers that Kubernetes would allow to get a path.
type Gate struct {
	// Each has its own rate limit, so that strangers cannot crowd out a caller that was let in before.
	forStrangers, forRegulars API
	path                      string
	// granted holds, by a token's digest, when it was last allowed.
	granted *cache.Expiring
}

// Gate makes no request.
func (c *Client) Gate(path string) *Gate {
	return &Gate{c.anonymous[0], c.anonymous[1], path, cache.NewExpiring()}
}

// Admits asks with the caller's own token, so the plugin needs no right for it. A token that is not valid is fault.Unauthenticated.
func (g *Gate) Admits(ctx context.Context, token string) (bool, error) {
	key, api := sha256.Sum256([]byte(token)), g.forStrangers
	if at, regular := g.granted.Get(key); regular {
		if api = g.forRegulars; time.Since(at.(time.Time)) < grantMemory {
			return true, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	const plural = "selfsubjectaccessreviews"
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: g.path},
	}}
	err := api.reviews.RESTClient().Post().Resource(plural).SetHeader("Authorization", "Bearer "+token).Body(review).Do(ctx).Into(review)
	if err != nil {
		return false, Scope{Plural: plural}.explain("create", "", err)
	}
	if review.Status.Allowed {
		g.granted.Set(key, time.Now(), regularMemory)
	}
	return review.Status.Allowed, nil
}

// MayReadSecret asks whether a service account may get a Secret. An empty name or namespace of the Secret stands for all.
func (a *API) MayReadSecret(ctx context.Context, accountNamespace, account, namespace, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Secrets.timeout)
	defer cancel()
	review, err := a.reviews.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:" + accountNamespace + ":" + account,
		Groups:             []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + accountNamespace},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: namespace, Name: name},
	}}, metav1.CreateOptions{})
	if err != nil {
		return false, Scope{Plural: "subjectaccessreviews"}.explain("create", "", err)
	}
	return review.Status.Allowed, nil
}
