// Package vminfo works out what the node reports about its VM, from instance metadata and the Node's labels.
package vminfo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
	"github.com/azdisk/azdisk-csi/internal/vmsize"
)

const (
	zoneLabel         = "topology.kubernetes.io/zone"
	instanceTypeLabel = "node.kubernetes.io/instance-type"
	// sourceTimeout bounds the wait for each source of facts about the VM.
	sourceTimeout = 5 * time.Second
)

// zoneName matches "eastus2-1". On a VM without a zone, the label holds a fault domain: a bare number.
var zoneName = regexp.MustCompile(`^[a-z][a-z0-9]*-\d+$`)

// nodeFacts is what instance metadata and Kubernetes say about this VM.
type nodeFacts struct {
	instance    *imds.Instance
	metadataErr error
	labels      map[string]string
	attached    []string
	kubeErr     error
}

var errNoKubernetes = errors.New("there is no Kubernetes API")

// Options are the operator's choices, and the way to ask Kubernetes.
type Options struct {
	// KubeNode, which may be nil, returns the Node's labels, and the handles of
	// this driver's volumes that Kubernetes has attached or is attaching to it.
	KubeNode func(context.Context) (labels map[string]string, attachedVolumeIDs []string, err error)
	// KubeAttachment, which may be nil, reports whether Kubernetes has a VolumeAttachment of a disk to this node.
	KubeAttachment func(ctx context.Context, diskID string) (bool, error)
	// AttachLimit, if set, is reported instead of the limit of the VM's size.
	AttachLimit *int64
	// ReservedSlots are kept for disks that are not this driver's.
	ReservedSlots      int64
	IgnoreZones        bool
	NodeIDFromMetadata bool
	PreferLabels       bool
}

// VM is the machine that this node runs on.
type VM struct {
	Options
	NodeName string
	Metadata *imds.Client
	Records  *identity.Store
	Logger   *slog.Logger

	// knownSize is the name of the VM's size, which cannot change without a restart.
	knownSize atomic.Pointer[string]
}

// Info asks both sources anew.
func (v *VM) Info(ctx context.Context) (node.Info, error) {
	facts := v.readFacts(ctx)
	if err := ctx.Err(); err != nil {
		return node.Info{}, err
	}
	id, err := v.nodeID(facts)
	if err != nil {
		return node.Info{}, err
	}
	zone, err := v.zone(facts)
	if err != nil {
		return node.Info{}, err
	}
	v.addDetaching(ctx, &facts)
	return node.Info{ID: id, Zone: zone, AttachLimit: v.attachLimit(facts)}, nil
}

func (v *VM) readFacts(ctx context.Context) nodeFacts {
	facts := nodeFacts{kubeErr: errNoKubernetes}
	facts.instance, facts.metadataErr = v.readMetadata(ctx)
	if v.KubeNode != nil {
		ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
		defer cancel()
		facts.labels, facts.attached, facts.kubeErr = v.KubeNode(ctx)
	}
	return facts
}

// readMetadata retries, since kubelet asks for a node's facts only once.
func (v *VM) readMetadata(ctx context.Context) (instance *imds.Instance, err error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	for range 3 {
		instance, err = v.Metadata.Read(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, imds.ErrOff) || errors.Is(err, imds.ErrUnreachable) {
			break
		}
	}
	return instance, err
}

func (v *VM) nodeID(facts nodeFacts) (string, error) {
	if !v.NodeIDFromMetadata {
		return v.NodeName, nil
	}
	if facts.instance == nil || facts.instance.Name == "" {
		return "", fault.Unavailable.Errorf("--get-nodeid-from-imds is set, and the VM's name is unknown: %w", cmp.Or(facts.metadataErr, errors.New("instance metadata has none")))
	}
	// A Uniform instance "pool_35" has the computer name "pool00000z".
	vm := facts.instance
	if index, err := strconv.ParseUint(strings.TrimPrefix(vm.Name, vm.ScaleSet+"_"), 10, 31); err == nil && vm.ScaleSet != "" {
		return fmt.Sprintf("%s%06s", vm.ScaleSet, strconv.FormatUint(index, 36)), nil
	}
	return vm.Name, nil
}

// zone is empty for a VM that has none. A wrong answer would pin volumes to the wrong place for good, so it is never guessed.
func (v *VM) zone(facts nodeFacts) (string, error) {
	if v.IgnoreZones {
		return "", nil
	}
	label, labelled := facts.labels[zoneLabel]
	if label = strings.ToLower(label); !zoneName.MatchString(label) {
		label = ""
	}
	vm := facts.instance
	switch {
	case labelled && v.PreferLabels:
		return label, nil
	case vm != nil && vm.Location != "" && vm.Zone != "":
		return vm.Location + "-" + vm.Zone, nil
	case vm != nil && vm.Location != "":
		return "", nil
	// The cloud provider sets the size and the zone together, so a size alone means no zone.
	case labelled, facts.labels[instanceTypeLabel] != "":
		return label, nil
	case errors.Is(facts.metadataErr, imds.ErrOff) && errors.Is(facts.kubeErr, errNoKubernetes):
		return "", nil
	}
	return "", fault.Unavailable.Errorf("the node's zone is unknown (%w; %w); mend either source, or set --support-zone=false",
		cmp.Or(facts.metadataErr, errors.New("instance metadata has no location")), cmp.Or(facts.kubeErr, errors.New("the Node has no zone label yet")))
}

func (v *VM) sizeName(facts nodeFacts) string {
	label := facts.labels[instanceTypeLabel]
	if facts.instance == nil || v.PreferLabels && label != "" {
		return label
	}
	return cmp.Or(facts.instance.Size, label)
}

func (v *VM) attachLimit(facts nodeFacts) int64 {
	if v.AttachLimit != nil {
		return *v.AttachLimit
	}
	name := v.sizeName(facts)
	size, known := vmsize.Lookup(name)
	if !known {
		v.Logger.Warn("the VM's size is unknown, so a cautious attach limit is reported; set --volume-attach-limit", "size", name, "limit", size.DataDisks)
	}
	// Slots are reserved for just such disks, so the two are not added.
	limit := int64(size.DataDisks) - max(v.ReservedSlots, v.foreignDisks(facts))
	if limit < 1 {
		v.Logger.Warn("no disk slot is free, but a limit of 0 would mean no limit, so 1 is reported", "size", name)
	}
	return max(limit, 1)
}

// addDetaching finds the volumes that are being detached. Kubernetes clears
// them from the Node's status first, and keeps their VolumeAttachments to the end.
func (v *VM) addDetaching(ctx context.Context, facts *nodeFacts) {
	if v.KubeAttachment == nil || v.AttachLimit != nil || facts.instance == nil || facts.kubeErr != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	for _, id := range facts.instance.DataDisks {
		if v.isOurs(id, *facts) {
			continue
		}
		if attached, err := v.KubeAttachment(ctx, id); err != nil {
			facts.kubeErr = err
			return
		} else if attached {
			facts.attached = append(facts.attached, id)
		}
	}
}

// foreignDisks counts the data disks that take a slot and are not this driver's volumes.
func (v *VM) foreignDisks(facts nodeFacts) (count int64) {
	if facts.instance == nil {
		return 0
	}
	for _, id := range facts.instance.DataDisks {
		if !v.isOurs(id, facts) {
			count++
		}
	}
	return count
}

func (v *VM) isOurs(diskID string, facts nodeFacts) bool {
	// Instance metadata goes on listing a volume for a while after its VolumeAttachment has gone.
	if record, _ := v.Records.Load(diskID); record.Version != 0 || record.Unreadable {
		return true
	}
	// Without Kubernetes, the name is all that marks a volume that is attached and was never staged.
	if name := strings.ToLower(path.Base(diskID)); facts.kubeErr != nil && (strings.HasPrefix(name, "pvc-") || strings.Contains(name, "-dynamic-pvc-")) {
		return true
	}
	return slices.ContainsFunc(facts.attached, func(handle string) bool { return identity.SameVolume(node.VolumeID(handle), diskID) })
}

// Limits is how fast this VM's disks may go, or zero if that is unknown.
func (v *VM) Limits(ctx context.Context) tuning.Limits {
	name := v.knownSize.Load()
	if name == nil {
		name = new(v.sizeName(v.readFacts(ctx)))
		if *name != "" {
			v.knownSize.Store(name)
		}
	}
	size, _ := vmsize.Lookup(*name)
	return tuning.Limits{IOPS: float64(size.IOPS), MBps: float64(size.MiBps)}
}
