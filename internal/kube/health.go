package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// LimitsAnnotation is the key under which a PersistentVolume holds its disk's
// cluster.Limits as JSON. That is how nodes, which cannot ask Azure, learn them.
func LimitsAnnotation(driver string) string { return driver + "/limits" }

func (c *Client) summarize(v *corev1.PersistentVolume) cluster.Volume {
	volume := cluster.Volume{ID: c.handle(&v.Spec), Name: v.Name, Released: isReleased(v)}
	if claim := v.Spec.ClaimRef; claim != nil {
		volume.ClaimNamespace, volume.Claim = claim.Namespace, claim.Name
	}
	if text := v.Annotations[LimitsAnnotation(c.driver)]; text != "" && json.Unmarshal([]byte(text), &volume.Limits) != nil {
		volume.Limits = cluster.Limits{} // The controller writes it afresh.
	}
	return volume
}

// PlacedVolumes returns this driver's volumes, inline ones too, from the caches.
func (w *Watcher) PlacedVolumes(ctx context.Context) ([]cluster.PlacedVolume, error) {
	if err := w.claims.ready(ctx); err != nil {
		return nil, err
	}
	if err := w.volumes().ready(ctx); err != nil {
		return nil, err
	}
	byName, inline := map[string][]cluster.Placement{}, map[string][]cluster.Placement{}
	claims := slices.DeleteFunc(w.claims.all(), func(c *claim) bool { return !c.inForce })
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.node, b.node) })
	for _, c := range claims {
		index, key := byName, c.persistentVolume
		if key == "" {
			index, key = inline, w.volumeOf(ctx, c)
		}
		index[key] = append(index[key], cluster.Placement{Node: c.node, NodeID: c.nodeID, LUN: c.lun, Version: c.version})
	}
	volumes := w.volumes().all()
	placed := make([]cluster.PlacedVolume, 0, len(volumes)+len(inline))
	for _, volume := range volumes {
		placed = append(placed, cluster.PlacedVolume{Volume: *volume, Placements: byName[volume.Name]})
	}
	for id, placements := range inline {
		placed = append(placed, cluster.PlacedVolume{Volume: cluster.Volume{ID: id}, Placements: placements})
	}
	return placed, nil
}

// NoteLimits writes a disk's limits on its PersistentVolume.
func (w *Watcher) NoteLimits(ctx context.Context, persistentVolume string, limits cluster.Limits) error {
	text, err := json.Marshal(limits)
	if err != nil {
		return err
	}
	return w.client.api.Volumes.Patch(ctx, persistentVolume, types.MergePatchType,
		fields{"metadata": fields{"annotations": fields{LimitsAnnotation(w.client.driver): string(text)}}})
}

// VolumeOn reads the record of a volume that is attached to a node. If known has
// the PersistentVolume's name that takes one request, and otherwise two.
func (c *Client) VolumeOn(ctx context.Context, node string, known cluster.Volume) (cluster.Volume, error) {
	name := known.Name
	if name == "" {
		attachment, err := c.api.Attachments.Get(ctx, c.attachmentName(known.ID, node))
		if attachment == nil {
			return known, cmp.Or(err, fault.NotFound.Errorf("no VolumeAttachment has the volume on node %q", node))
		}
		if name = ptr.Deref(attachment.Spec.Source.PersistentVolumeName, ""); name == "" {
			return known, nil
		}
	}
	volume, err := c.api.Volumes.Get(ctx, name)
	if volume == nil {
		return known, cmp.Or(err, fault.NotFound.Errorf("PersistentVolume %q is gone", name))
	}
	return c.summarize(volume), nil
}

// StagingSuffixes maps each of the driver's volumes on a node to how the path at which the kubelet stages it ends.
func (c *Client) StagingSuffixes(ctx context.Context, node string) (map[string]string, error) {
	_, ids, err := c.NodeFacts(ctx, node)
	suffixes := map[string]string{}
	for _, id := range ids {
		suffixes[id] = fmt.Sprintf("/%s/%x/globalmount", c.driver, sha256.Sum256([]byte(id)))
	}
	return suffixes, err
}
