// Package facts holds what the operator's CLI has read from Kubernetes and Azure, as plain values.
// Package gather fills it in, and the packages that judge it make no request.
package facts

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// Presence keeps "could not tell" apart from "absent".
type Presence int

// The three answers to whether something exists.
const (
	Unknown Presence = iota
	Present
	Absent
)

// Table holds objects by key. The zero value knows nothing.
type Table[T any] struct {
	// rows holds nil for an object that is surely absent.
	rows map[string]*T
	// Complete means that every object was listed, so that any other is absent.
	Complete bool
}

// Put records an object, or with nil that there is none.
func (t *Table[T]) Put(key string, row *T) {
	if t.rows == nil {
		t.rows = map[string]*T{}
	}
	t.rows[key] = row
}

// Get returns an object. It is nil unless it is Present.
func (t *Table[T]) Get(key string) (*T, Presence) {
	row, asked := t.rows[key]
	switch {
	case row != nil:
		return row, Present
	case asked || t.Complete:
		return nil, Absent
	}
	return nil, Unknown
}

// Find returns an object, or nil for whatever reason.
func (t *Table[T]) Find(key string) *T { return t.rows[key] }

// Presence says whether an object exists.
func (t *Table[T]) Presence(key string) Presence {
	_, presence := t.Get(key)
	return presence
}

// All returns the objects that are present, in the order of their keys.
func (t *Table[T]) All() []*T {
	var rows []*T
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		if row := t.rows[key]; row != nil {
			rows = append(rows, row)
		}
	}
	return rows
}

// Side is one of the two systems that facts come from.
type Side string

// The sides.
const (
	Kubernetes Side = "Kubernetes"
	Azure      Side = "Azure"
)

// Gap is something that could not be read.
type Gap struct {
	Side  Side   `json:"side"`
	What  string `json:"what"`
	Error string `json:"error"`
}

// Facts is one look at a cluster. It holds only what its question needed.
type Facts struct {
	Now    time.Time
	Driver string
	// Home is the cluster's own resource group, or zero if that is not known.
	Home azure.Group

	// ClusterID is the one in the tags of the cluster's disks, and BinGroups are where its recycle bin has been used. Both may be unknown.
	ClusterID string
	BinGroups []azure.Group

	// Pods and Claims are keyed by Key, and the other Kubernetes objects by name.
	Pods          Table[Pod]
	Claims        Table[Claim]
	Volumes       Table[Volume]
	Attachments   Table[Attachment]
	Nodes         Table[Node]
	Registrations Table[Registration]
	Classes       Table[Class]
	// SnapshotRecords are the VolumeSnapshotContents.
	SnapshotRecords Table[SnapshotRecord]
	VolumeSnapshots Table[VolumeSnapshot]
	// GroupRecords are the VolumeGroupSnapshotContents.
	GroupSnapshots Table[GroupSnapshot]
	GroupRecords   Table[GroupRecord]
	GroupClasses   Table[Class]
	// Workloads are keyed by their Subject's String.
	Workloads  Table[Workload]
	Namespaces Table[struct{}]
	// Installation is nil unless the question was about health.
	Installation *Installation
	// Guessed means that Kubernetes was out of reach, and that Nodes holds the VMs of the cluster's groups instead.
	Guessed bool
	// Plugins is empty where the driver's workloads cannot be seen, as on a managed control plane.
	Plugins []Plugin
	Events  []Event

	// These are keyed by their ID's Key.
	Disks     Table[azure.Disk]
	Snapshots Table[azure.Snapshot]
	VMs       Table[azure.VM]
	// Sizes is keyed by the size's name in lower case.
	Sizes map[string]azure.Size

	Gaps []Gap
}

// Key is the key of a pod or claim.
func Key(namespace, name string) string { return namespace + "/" + name }

// SnapshotOf returns the snapshot in Azure that a record names. It is zero if there is none yet.
func (f *Facts) SnapshotOf(record *SnapshotRecord) azure.ID {
	if record == nil || !record.Ours {
		return azure.ID{}
	}
	if azure.UsableName(record.Handle) && f.Home.Name != "" {
		return azure.ID{Group: f.Home, Type: azure.TypeSnapshot, Name: record.Handle}
	}
	id, _ := azure.ParseID(record.Handle, azure.TypeSnapshot)
	return id
}

// DisksNamed returns the disks that have a name or an ID, whether they exist or only a volume says so.
func (f *Facts) DisksNamed(name string) (ids []azure.ID) {
	add := func(id azure.ID) {
		if (strings.EqualFold(id.Name, name) || strings.EqualFold(id.String(), name)) && !slices.ContainsFunc(ids, id.Equal) {
			ids = append(ids, id)
		}
	}
	for _, volume := range f.Volumes.All() {
		add(volume.Disk.Disk)
	}
	for _, disk := range f.Disks.All() {
		add(disk.ID)
	}
	return ids
}

// AddGaps takes over those gaps of another look that are new.
func (f *Facts) AddGaps(gaps []Gap) {
	for _, gap := range gaps {
		if !slices.ContainsFunc(f.Gaps, func(known Gap) bool { return known.Side == gap.Side && known.What == gap.What }) {
			f.Gaps = append(f.Gaps, gap)
		}
	}
}

// Lacks reports whether anything could not be read from a side.
func (f *Facts) Lacks(side Side) bool {
	return slices.ContainsFunc(f.Gaps, func(gap Gap) bool { return gap.Side == side })
}

// DiskOf returns the disk that an attachment is for. It is zero if that is not known.
func (f *Facts) DiskOf(a *Attachment) azure.Volume {
	if volume := f.Volumes.Find(a.Volume); volume != nil {
		return volume.Disk
	}
	return a.InlineDisk
}

// SlotsOf returns how many data disks a VM can have, or 0 if that is not known.
func (f *Facts) SlotsOf(vm *azure.VM) int { return f.Sizes[strings.ToLower(vm.Size)].MaxDataDisks }

// VMOf returns a node's VM.
func (f *Facts) VMOf(node *Node) (*azure.VM, Presence) {
	if node == nil || node.VM.IsZero() {
		return nil, Unknown
	}
	return f.VMs.Get(node.VM.Key())
}

// NodeOf returns the node that a disk's holder is, or nil.
func (f *Facts) NodeOf(holder azure.ID) *Node {
	held := azure.Disk{Holders: []azure.ID{holder}}
	for _, node := range f.Nodes.rows {
		if node != nil && !node.VM.IsZero() && held.HeldBy(node.VM) {
			return node
		}
	}
	return nil
}

// AttachmentsByNode groups the attachments, each group in order of name.
func (f *Facts) AttachmentsByNode() map[string][]*Attachment {
	byNode := map[string][]*Attachment{}
	for _, a := range f.Attachments.All() {
		byNode[a.Node] = append(byNode[a.Node], a)
	}
	return byNode
}

// VolumesByDisk maps the Key of each disk to the volumes that name it.
func (f *Facts) VolumesByDisk() map[string][]*Volume {
	byDisk := map[string][]*Volume{}
	for _, volume := range f.Volumes.All() {
		if volume.Disk != (azure.Volume{}) {
			byDisk[volume.Disk.Key()] = append(byDisk[volume.Disk.Key()], volume)
		}
	}
	return byDisk
}

// Uses reports whether a pod that has not ended names a disk, inline or through a volume that was read.
func (f *Facts) Uses(pod *Pod, disk azure.Volume) bool {
	key := disk.Key()
	return !pod.Ended && (slices.ContainsFunc(pod.InlineDisks, func(inline azure.Volume) bool { return inline.Key() == key }) ||
		slices.ContainsFunc(pod.Claims, func(name string) bool {
			claim := f.Claims.Find(Key(pod.Namespace, name))
			if claim == nil {
				return false
			}
			volume := f.Volumes.Find(claim.Volume)
			return volume != nil && volume.Disk.Key() == key
		}))
}

// EventsOn returns an object's events, the latest first. With a UID, those of an earlier object of that name are left out.
func (f *Facts) EventsOn(kind, namespace, name, uid string) []Event {
	events := slices.DeleteFunc(slices.Clone(f.Events), func(e Event) bool {
		return e.Kind != kind || e.Namespace != namespace || e.Name != name || (uid != "" && e.UID != "" && e.UID != uid)
	})
	slices.SortStableFunc(events, func(a, b Event) int { return b.Last.Compare(a.Last) })
	return events
}
