package kube

import (
	"context"
	"encoding/json"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/internal/cluster"
)

// A journal keeps each entry on a Lease that nobody holds. A right to ConfigMaps in kube-system would be worth far more to a thief.
type journal struct {
	leases Resource[coordinationv1.Lease]
	// key is both the label of those Leases and the annotation with their text.
	prefix, key string
}

// GroupJournal keeps the records of group snapshots in the controller's namespace.
func (c *Client) GroupJournal(namespace string) cluster.Journal {
	key := c.driver + "/group-snapshot"
	return journal{c.api.Leases.In(namespace).Labelled(key), LeaseName(c.driver) + "-group-", key}
}

func (j journal) entryOf(lease *coordinationv1.Lease) cluster.Entry {
	return cluster.Entry{Name: strings.TrimPrefix(lease.Name, j.prefix), Text: lease.Annotations[j.key], Version: lease.ResourceVersion}
}

func (j journal) Read(ctx context.Context, name string) (cluster.Entry, error) {
	lease, err := j.leases.Get(ctx, j.prefix+name)
	if lease == nil {
		return cluster.Entry{Name: name}, err
	}
	return j.entryOf(lease), nil
}

func (j journal) Entries(ctx context.Context) (entries []cluster.Entry, _ error) {
	err := j.leases.List(ctx, func(lease *coordinationv1.Lease) { entries = append(entries, j.entryOf(lease)) })
	return entries, err
}

func (j journal) Write(ctx context.Context, entry cluster.Entry) (_ cluster.Entry, err error) {
	ctx, cancel := context.WithTimeout(ctx, j.leases.timeout)
	defer cancel()
	leases, name := j.leases.client(j.leases.Namespace), j.prefix+entry.Name
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: name, ResourceVersion: entry.Version, Labels: map[string]string{j.key: "true"}, Annotations: map[string]string{j.key: entry.Text},
	}}
	switch {
	case entry.Text == "":
		if entry.Version != "" {
			err = leases.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(entry.Version))
		}
		if err == nil || apierrors.IsNotFound(err) {
			return cluster.Entry{Name: entry.Name}, nil
		}
	case entry.Version == "":
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	default:
		var patch []byte
		if patch, err = json.Marshal(fields{"metadata": lease.ObjectMeta}); err == nil {
			lease, err = leases.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
	}
	if err != nil {
		return entry, j.leases.explain("write", name, err)
	}
	return j.entryOf(lease), nil
}
