package driver

import (
	"strconv"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Kubernetes stores the publish context in the VolumeAttachment, so these keys
// and their values are a stored format. Only LUN is always there: another
// controller may have made the attachment.
const (
	keyDiskUniqueID = "diskUniqueID"
	keyDiskSize     = "diskSizeBytes"
	keyDiskOrigin   = "diskOrigin"
	keyAttachedAt   = "attachedAt"
	keyVMID         = "vmID"
)

// diskOrigin says how a disk got its first contents.
type diskOrigin string

const (
	originUnknown diskOrigin = ""
	originEmpty   diskOrigin = "empty"
	originCopy    diskOrigin = "copy"
)

// publishContext is what the controller tells the node about an attachment.
// It is frozen at attach. A zero field other than lun means "not told".
type publishContext struct {
	lun          int
	diskUniqueID string
	// sizeBytes is a lower bound: the disk may have grown since.
	sizeBytes int64
	origin    diskOrigin
	vmID      string
	// attachedAt is when the controller saw the disk at the LUN.
	attachedAt time.Time
}

func (p publishContext) encode() map[string]string {
	encoded := map[string]string{cluster.LUNKey: strconv.Itoa(p.lun)}
	if p.diskUniqueID != "" {
		encoded[keyDiskUniqueID] = p.diskUniqueID
	}
	if p.sizeBytes > 0 {
		encoded[keyDiskSize] = strconv.FormatInt(p.sizeBytes, 10)
	}
	if p.origin != originUnknown {
		encoded[keyDiskOrigin] = string(p.origin)
	}
	if p.vmID != "" {
		encoded[keyVMID] = p.vmID
	}
	if !p.attachedAt.IsZero() {
		encoded[keyAttachedAt] = p.attachedAt.UTC().Format(time.RFC3339)
	}
	return encoded
}

func parsePublishContext(encoded map[string]string) (publishContext, error) {
	text, ok := encoded[cluster.LUNKey]
	if !ok {
		return publishContext{}, missing("publish context key " + cluster.LUNKey)
	}
	lun, ok := cluster.ParseLUN(text)
	if !ok {
		return publishContext{}, fault.Invalid.Errorf("publish context key %s is %q, not a LUN from 0 to %d", cluster.LUNKey, text, cluster.LUNCount-1)
	}
	parsed := publishContext{lun: lun, diskUniqueID: encoded[keyDiskUniqueID], vmID: encoded[keyVMID]}
	if size, ok := encoded[keyDiskSize]; ok {
		var err error
		if parsed.sizeBytes, err = strconv.ParseInt(size, 10, 64); err != nil || parsed.sizeBytes < 0 {
			return publishContext{}, fault.Invalid.Errorf("publish context key %s is %q, not a number of bytes", keyDiskSize, size)
		}
	}
	parsed.attachedAt, _ = time.Parse(time.RFC3339, encoded[keyAttachedAt]) // A time that cannot be read says nothing.
	// An origin that a later release adds reads as unknown.
	if origin := diskOrigin(encoded[keyDiskOrigin]); origin == originEmpty || origin == originCopy {
		parsed.origin = origin
	}
	return parsed, nil
}
