package tags

import (
	"maps"
	"regexp"
)

// The tags from which a volume can be made again once its cluster has forgotten it.
const (
	// Cluster holds the UID of the cluster's kube-system namespace.
	Cluster      = ReservedPrefix + "cluster"
	StorageClass = ReservedPrefix + "storage-class"
	// VolumeMode is "Filesystem" or "Block". Beside it, a missing Filesystem means that the volume named none.
	VolumeMode = ReservedPrefix + "volume-mode"
	Filesystem = ReservedPrefix + "filesystem"
	AccessMode = ReservedPrefix + "access-mode"
	// SnapshotName and SnapshotNamespace name a snapshot's VolumeSnapshot. Upstream writes them too.
	SnapshotName      = "kubernetes.io-created-for-snapshot-name"
	SnapshotNamespace = "kubernetes.io-created-for-snapshot-namespace"
)

// Origin is what a disk or snapshot says of its place in Kubernetes. An empty field is not known.
type Origin struct {
	Cluster string
	// Namespace and Name are those of a disk's claim, or of a snapshot's VolumeSnapshot.
	Namespace, Name                       string
	Class, VolumeMode, FSType, AccessMode string
}

func (o *Origin) fields(snapshot bool) map[string]*string {
	namespace, name := ClaimNamespace, ClaimName
	if snapshot {
		namespace, name = SnapshotNamespace, SnapshotName
	}
	return map[string]*string{
		Cluster: &o.Cluster, namespace: &o.Namespace, name: &o.Name,
		StorageClass: &o.Class, VolumeMode: &o.VolumeMode, Filesystem: &o.FSType, AccessMode: &o.AccessMode,
	}
}

// OriginOf reads the tags of a disk, or of a snapshot.
func OriginOf(tagSet map[string]string, snapshot bool) (o Origin) {
	for name, field := range o.fields(snapshot) {
		*field, _ = Find(tagSet, name)
	}
	return o
}

// Tags leaves out what is not known.
func (o Origin) Tags(snapshot bool) map[string]string {
	tagSet := map[string]string{}
	for name, field := range o.fields(snapshot) {
		tagSet[name] = *field
	}
	maps.DeleteFunc(tagSet, func(_, value string) bool { return value == "" })
	return tagSet
}

// StandInInfix joins a claim's name to the ID of a temporary claim, through which the CLI has a disk made for the first.
// A disk that the CLI gives up enters the recycle bin under such a name, so that it does not pass for the claim's own.
const StandInInfix = ".azdisk-"

var standInSuffix = regexp.MustCompile(regexp.QuoteMeta(StandInInfix) + `[a-z0-9]{6}-\d+$`)

// RealClaim returns the claim that a temporary one stands in for, or else the name as it is.
func RealClaim(name string) string { return standInSuffix.ReplaceAllString(name, "") }
