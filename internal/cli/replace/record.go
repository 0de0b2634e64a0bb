// Package replace puts another disk behind a claim's name. Undelete, adopt, restore, move and rollback are plans for that one operation.
//
// Two rules of Kubernetes carry it. A claim that is being deleted starts no pod, and its name cannot be taken: so the old claim,
// held by a finalizer, is the lock. And a new claim binds to a volume that is reserved for its name, before any disk is made for it:
// so the lock is let go only once the new volume is reserved, and it does not matter who makes the claim again.
package replace

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

const recordVersion = 1

// A Record is all that is needed to go on with a replacement. It is stored on the new volume or, if that has yet to be made as a copy, on the old one.
// Once the replacement has ended, it stays on the volume that is kept.
type Record struct {
	facts.Replacement
	// Old is the claim as it was, or nil, and New the claim as it is to be.
	Old *corev1.PersistentVolumeClaim `json:"old,omitempty"`
	New *corev1.PersistentVolumeClaim `json:"new"`
	// OldPolicy was the reclaim policy of From, and Policy is to be that of To.
	OldPolicy corev1.PersistentVolumeReclaimPolicy `json:"oldPolicy,omitempty"`
	Policy    corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	// Attributes is the VolumeAttributesClass with which the claim is expected back. No other would match the new volume.
	Attributes *string `json:"attributes,omitempty"`

	// To is made either as Volume says, or as Copy does.
	Volume *corev1.PersistentVolume `json:"volume,omitempty"`
	Copy   *Copy                    `json:"copy,omitempty"`
	// Disk is the handle of To, once the replacement has ended.
	Disk string `json:"disk,omitempty"`
	// Drop are the other volumes that name the disk of To. If From is one of them, no disk is replaced.
	Drop []string `json:"drop,omitempty"`
	// Change is made to the disk while no pod has it, and OldSKU undoes its gist.
	Change *diskmanager.Performance `json:"change,omitempty"`
	OldSKU diskmanager.SKU          `json:"oldSKU,omitempty"`
	// Origin is what a disk that Kubernetes had forgotten is tagged with. MustTag is set if another cluster would purge it otherwise.
	Origin  *tags.Origin `json:"origin,omitempty"`
	MustTag bool         `json:"mustTag,omitempty"`
	// Abandons is the unfinished replacement that this one undoes.
	Abandons *Record `json:"abandons,omitempty"`
	// StatefulSets are woken when the claim is back.
	StatefulSets []string `json:"statefulSets,omitempty"`

	// home is the volume that holds the record, and stored the text that it has there.
	home, stored string
}

// A Copy has the driver make the new disk, for a temporary claim. So it takes no right in Azure.
type Copy struct {
	// Snapshot is the VolumeSnapshot to restore, as "namespace/name". Without one, the claim's own disk is cloned.
	Snapshot string `json:"snapshot,omitempty"`
	// Node is one that the new disk must reach.
	Node string `json:"node"`
	// WarmUp is the class of a snapshot that is taken first, so that the final one has little left to copy.
	WarmUp string `json:"warmUp,omitempty"`
	// Attempt counts the copies that were void.
	Attempt int `json:"attempt"`
	// Source is the disk that is cloned, and Untouched when it last changed hands before that, if Azure could be read.
	Source    string     `json:"source,omitempty"`
	Untouched *time.Time `json:"untouched,omitempty"`
}

func (r *Record) underWay() bool { return r.Ended.IsZero() }

func (r *Record) keepsDisk() bool { return r.From != "" && !slices.Contains(r.Drop, r.From) }

func (r *Record) clones() bool { return r.Copy != nil && r.Copy.Snapshot == "" }

func (r *Record) rollsBack() bool { return r.Request == rollbackRequest(r.Command, r.Key()) }

func rollbackRequest(command, claimKey string) string {
	namespace, claim := splitKey(claimKey)
	return command + " -n " + namespace + " pvc/" + claim + " --rollback"
}

// recordOn returns nil for a volume that holds none.
func (c *Cluster) recordOn(volume *corev1.PersistentVolume) (*Record, error) {
	text, held := volume.Annotations[facts.ReplacementAnnotation(c.Driver)]
	if !held {
		return nil, nil
	}
	r := &Record{home: volume.Name, stored: text}
	if err := json.Unmarshal([]byte(text), r); err != nil || r.Version != recordVersion || r.New == nil {
		return nil, fmt.Errorf("volume %s has a record of a replacement that is damaged, or of a later release; use that release, or remove its annotation %s",
			volume.Name, facts.ReplacementAnnotation(c.Driver))
	}
	return r, nil
}

func (r *Record) encode() string {
	text, _ := json.Marshal(r) // It has no field that could fail.
	return string(text)
}

type object = map[string]any

// save fails if another run has written the record since this one read it.
func (c *Cluster) save(ctx context.Context, r *Record) error {
	path, text := "/metadata/annotations/"+strings.ReplaceAll(facts.ReplacementAnnotation(c.Driver), "/", "~1"), r.encode()
	err := c.API.Volumes.Patch(ctx, r.home, types.JSONPatchType, []object{{"op": "test", "path": path, "value": r.stored}, {"op": "replace", "path": path, "value": text}})
	if err != nil {
		return fmt.Errorf("its record could not be written; is the same command running elsewhere? %w", err)
	}
	r.stored = text
	return nil
}

// annotate puts a record on a volume, or with nil takes it off.
func (c *Cluster) annotate(ctx context.Context, volume string, r *Record) error {
	var text any
	if r != nil {
		text = r.encode()
	}
	return c.patchVolume(ctx, volume, object{"metadata": object{"annotations": object{facts.ReplacementAnnotation(c.Driver): text}}})
}
