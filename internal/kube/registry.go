package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// ClusterID is the UID of kube-system, which is the usual stand-in for a cluster's identity.
func (a *API) ClusterID(ctx context.Context) (string, error) {
	system, err := a.Namespaces.Get(ctx, metav1.NamespaceSystem)
	if err == nil && (system == nil || system.UID == "") {
		err = fault.Precondition.Errorf("the cluster has no namespace %s", metav1.NamespaceSystem)
	}
	if err != nil {
		return "", err
	}
	return string(system.UID), nil
}

// binLease is the name of a Lease that nobody holds. Its annotations list the groups in which the recycle bin has been used.
func binLease(driver string) string { return LeaseName(driver) + "-bin" }

func binGroupPrefix(driver string) string { return driver + "/bin-group-" }

// BinGroups returns the groups as "subscription/name". namespace is the controller's.
func (a *API) BinGroups(ctx context.Context, driver, namespace string) (groups []string, _ error) {
	lease, err := a.Leases.In(namespace).Get(ctx, binLease(driver))
	for key, group := range ptr.Deref(lease, coordinationv1.Lease{}).Annotations {
		if strings.HasPrefix(key, binGroupPrefix(driver)) {
			groups = append(groups, group)
		}
	}
	return groups, err
}

// annotateLease makes the Lease if there is none.
func annotateLease(ctx context.Context, leases Resource[coordinationv1.Lease], name, key, value string) error {
	if err := leases.Annotate(ctx, name, key, value); !apierrors.IsNotFound(err) {
		return err
	}
	return leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{key: value}}})
}

type registry struct {
	*Client
	namespace string
	id        atomic.Value
}

// Registry keeps its notes in the controller's namespace.
func (c *Client) Registry(namespace string) cluster.Registry {
	return &registry{Client: c, namespace: namespace}
}

func (r *registry) ClusterID(ctx context.Context) (string, error) {
	if id, known := r.id.Load().(string); known {
		return id, nil
	}
	id, err := r.api.ClusterID(ctx)
	if err == nil {
		r.id.Store(id)
	}
	return id, err
}

func (r *registry) ClaimOrigin(ctx context.Context, namespace, name string) (tags.Origin, error) {
	claim, err := r.api.Claims.In(namespace).Get(ctx, name)
	if claim == nil {
		return tags.Origin{}, err
	}
	return tags.Origin{Class: volume.GetPersistentVolumeClaimClass(claim), AccessMode: firstMode(claim.Spec.AccessModes)}, nil
}

func (r *registry) BinGroups(ctx context.Context) ([]string, error) {
	return r.api.BinGroups(ctx, r.driver, r.namespace)
}

func (r *registry) NoteBinGroup(ctx context.Context, group string) error {
	key := fmt.Sprintf("%s%.8x", binGroupPrefix(r.driver), sha256.Sum256([]byte(strings.ToLower(group))))
	return annotateLease(ctx, r.api.Leases.In(r.namespace), binLease(r.driver), key, group)
}

func firstMode(modes []corev1.PersistentVolumeAccessMode) string {
	if len(modes) == 0 {
		return ""
	}
	return string(modes[0])
}

// OriginOf returns what a volume knows of its place.
func OriginOf(v *corev1.PersistentVolume) tags.Origin {
	claim := ptr.Deref(v.Spec.ClaimRef, corev1.ObjectReference{})
	origin := tags.Origin{
		Namespace: claim.Namespace, Name: claim.Name, Class: volume.GetPersistentVolumeClass(v),
		VolumeMode: string(ptr.Deref(v.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)), AccessMode: firstMode(v.Spec.AccessModes),
	}
	switch {
	case origin.VolumeMode == string(corev1.PersistentVolumeBlock):
	case v.Spec.CSI != nil:
		// As on the node, the attribute comes first.
		if origin.FSType, _ = tags.Find(v.Spec.CSI.VolumeAttributes, "fsType"); origin.FSType == "" {
			origin.FSType = v.Spec.CSI.FSType
		}
	case v.Spec.AzureDisk != nil:
		origin.FSType = ptr.Deref(v.Spec.AzureDisk.FSType, "")
	}
	return origin
}
