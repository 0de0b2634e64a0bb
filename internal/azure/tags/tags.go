// Package tags names the tags that the driver stores on disks and snapshots, and reads them.
// They stay there across releases, so each name is a stored format.
package tags

import "strings"

// The tags that upstream's driver has too.
const (
	// CreatedBy is Kubernetes on all that the driver makes.
	CreatedBy  = "k8s-azure-created-by"
	Kubernetes = "kubernetes-azure-dd"
	// createdByInTree is where Kubernetes' former built-in driver put the same value.
	createdByInTree = "created-by"
	// VolumeName names the PersistentVolume that a disk was created for.
	VolumeName = "kubernetes.io-created-for-pv-name"
	// ClaimName and ClaimNamespace name its claim.
	ClaimName      = "kubernetes.io-created-for-pvc-name"
	ClaimNamespace = "kubernetes.io-created-for-pvc-namespace"
	// SourceVolume is the volume that a snapshot was taken of, as its handle spells it.
	SourceVolume = "source_volume_id"
	// WriteAccelerator is "true" on a disk that is attached with Write Accelerator.
	WriteAccelerator = "writeacceleratorenabled"
)

// The tags that only this driver writes.
const (
	ReservedPrefix = "azdisk-"
	// CachingMode outranks the volume context at the next attach.
	CachingMode = ReservedPrefix + "caching-mode"
	// Request holds the request's name wherever the resource's name does not.
	Request = ReservedPrefix + "request-name"
	// StepTo marks a snapshot that exists only to make the named resource.
	StepTo = ReservedPrefix + "step-to"
	// CutTime is when the source of a copy in another region was cut.
	CutTime = ReservedPrefix + "cut-time"
	// GroupSnapshot holds the ID of the group that a snapshot was cut in. One that was frozen alone is a group of one.
	GroupSnapshot = ReservedPrefix + "group-snapshot"
	// Unconfirmed is on such a snapshot until its group is known to be consistent.
	Unconfirmed = ReservedPrefix + "unconfirmed"
	// GuardPrefix begins the tags by which a disk names the snapshots that may still read from it.
	GuardPrefix = ReservedPrefix + "snapshot-"
)

// Find looks a tag up. Azure ignores letter case in tag names.
func Find(tags map[string]string, name string) (string, bool) {
	for key, text := range tags {
		if strings.EqualFold(key, name) {
			return text, true
		}
	}
	return "", false
}

// IsUnconfirmed reports whether a snapshot belongs to an unfinished group, and so must be neither listed nor restored.
func IsUnconfirmed(tags map[string]string) bool {
	_, found := Find(tags, Unconfirmed)
	return found
}

// MadeByKubernetes reports whether a Kubernetes volume driver made the disk or snapshot: this one, or a predecessor.
func MadeByKubernetes(tags map[string]string) bool {
	current, _ := Find(tags, CreatedBy)
	inTree, _ := Find(tags, createdByInTree)
	return current == Kubernetes || inTree == Kubernetes
}

// HasCreatedBy is the weaker test with which a retry knows its own earlier work, whose
// class may have replaced the tag's value. It never justifies taking a disk from a VM.
func HasCreatedBy(tags map[string]string) bool {
	_, found := Find(tags, CreatedBy)
	return found
}
