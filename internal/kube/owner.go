package kube

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// OwnerLives reports whether an object's owner, of any kind, exists and is not being deleted.
func (a *API) OwnerLives(ctx context.Context, namespace string, owner metav1.OwnerReference) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	version, err := schema.ParseGroupVersion(owner.APIVersion)
	if err != nil {
		return false, err
	}
	prefix := "/apis"
	if version.Group == "" {
		prefix = "/api"
	}
	var served metav1.APIResourceList
	err = a.root.Get().AbsPath(prefix, version.Group, version.Version).Do(ctx).Into(&served)
	for _, resource := range served.APIResources {
		if resource.Kind != owner.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		if !resource.Namespaced {
			namespace = ""
		}
		found, getErr := a.custom.Resource(version.WithResource(resource.Name)).Namespace(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err = getErr; err == nil {
			return found.GetUID() == owner.UID && found.GetDeletionTimestamp() == nil, nil
		}
		break
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("read %s %s: %w", owner.Kind, owner.Name, err)
	}
	return false, nil
}
