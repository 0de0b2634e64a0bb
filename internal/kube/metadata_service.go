package kube

import (
	"context"
	"encoding/base64"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var metadataServices = schema.GroupVersionResource{Group: "cbt.storage.k8s.io", Version: "v1beta1", Resource: "snapshotmetadataservices"}

// AnnounceMetadataService tells backup tools where changed blocks are served, and which CA to trust.
// Kubernetes deletes the announcement together with the ClusterRole that is its owner.
func (c *Client) AnnounceMetadataService(ctx context.Context, host string, caPEM []byte, owner string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	roles := rbacv1.SchemeGroupVersion.WithResource("clusterroles")
	role, err := c.api.custom.Resource(roles).Get(ctx, owner, metav1.GetOptions{})
	if err != nil {
		return Scope{Plural: roles.Resource}.explain("read", owner, err)
	}
	service := &unstructured.Unstructured{Object: fields{
		"apiVersion": metadataServices.GroupVersion().String(), "kind": "SnapshotMetadataService",
		"spec": fields{"address": host + ":443", "audience": host, "caCert": base64.StdEncoding.EncodeToString(caPEM)},
	}}
	service.SetName(c.driver)
	service.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: role.GetAPIVersion(), Kind: role.GetKind(), Name: owner, UID: role.GetUID()}})
	_, err = c.api.custom.Resource(metadataServices).Apply(ctx, c.driver, service, metav1.ApplyOptions{FieldManager: c.driver, Force: true})
	return Scope{Plural: metadataServices.Resource}.explain("apply", c.driver, err)
}
