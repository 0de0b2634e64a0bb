package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
	"github.com/azdisk/azdisk-csi/internal/vmsize"
)

const (
	instanceTypeLabel = "node.kubernetes.io/instance-type"
	// nodeFactsWait bounds the wait for each source of facts about the VM.
	nodeFactsWait = 5 * time.Second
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

// NodeGetInfo implements csi.NodeServer.
func (n *Node) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	facts := n.readFacts(ctx)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	id, err := n.nodeID(facts)
	if err != nil {
		return nil, err
	}
	zone, err := n.zone(facts)
	if err != nil {
		return nil, err
	}
	segments := map[string]string{zoneKey(n.config.DriverName): zone}
	if zone != "" {
		segments[wellKnownZoneKey] = zone
	}
	return &csi.NodeGetInfoResponse{NodeId: id, MaxVolumesPerNode: n.attachLimit(facts), AccessibleTopology: &csi.Topology{Segments: segments}}, nil
}

func (n *Node) readFacts(ctx context.Context) nodeFacts {
	facts := nodeFacts{kubeErr: errNoKubernetes}
	facts.instance, facts.metadataErr = n.readMetadata(ctx)
	if n.config.KubeNode != nil {
		ctx, cancel := context.WithTimeout(ctx, nodeFactsWait)
		defer cancel()
		facts.labels, facts.attached, facts.kubeErr = n.config.KubeNode(ctx)
	}
	return facts
}

// readMetadata rides out a brief failure, since kubelet asks for a node's facts only once.
func (n *Node) readMetadata(ctx context.Context) (instance *imds.Instance, err error) {
	ctx, cancel := context.WithTimeout(ctx, nodeFactsWait)
	defer cancel()
	for range 3 {
		instance, err = n.metadata.Read(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, imds.ErrOff) || errors.Is(err, imds.ErrUnreachable) {
			break
		}
	}
	return instance, err
}

func (n *Node) nodeID(facts nodeFacts) (string, error) {
	if !n.config.NodeIDFromMetadata {
		return n.config.NodeID, nil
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
func (n *Node) zone(facts nodeFacts) (string, error) {
	if n.config.IgnoreZones {
		return "", nil
	}
	label, labelled := facts.labels[wellKnownZoneKey]
	if label = strings.ToLower(label); !zoneName.MatchString(label) {
		label = ""
	}
	vm := facts.instance
	switch {
	case labelled && n.config.PreferLabels:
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

func (n *Node) sizeName(facts nodeFacts) string {
	label := facts.labels[instanceTypeLabel]
	if facts.instance == nil || n.config.PreferLabels && label != "" {
		return label
	}
	return cmp.Or(facts.instance.Size, label)
}

func (n *Node) attachLimit(facts nodeFacts) int64 {
	if n.config.AttachLimit != nil {
		return *n.config.AttachLimit
	}
	name := n.sizeName(facts)
	size, known := vmsize.Lookup(name)
	if !known {
		n.config.Logger.Warn("the VM's size is unknown, so a cautious attach limit is reported; set --volume-attach-limit", "size", name, "limit", size.DataDisks)
	}
	// Slots are reserved for just such disks, so the two are not added.
	limit := int64(size.DataDisks) - max(n.config.ReservedSlots, n.foreignDisks(facts))
	if limit < 1 {
		n.config.Logger.Warn("no disk slot is free, but a limit of 0 would mean no limit, so 1 is reported", "size", name)
	}
	return max(limit, 1)
}

// foreignDisks counts the data disks that take a slot and are not this driver's volumes.
func (n *Node) foreignDisks(facts nodeFacts) int64 {
	if facts.instance == nil {
		return 0
	}
	var count int64
	for _, id := range facts.instance.DataDisks {
		record, _ := n.records.Load(id)
		ours := record.StagingPath != "" || slices.ContainsFunc(facts.attached, func(handle string) bool { return identity.SameVolume(volumeName(handle), id) })
		// Without Kubernetes, the name is all that marks a volume that is attached and not staged.
		if name := strings.ToLower(path.Base(id)); facts.kubeErr != nil {
			ours = ours || record.Version != 0 || strings.HasPrefix(name, "pvc-") || strings.Contains(name, "-dynamic-pvc-")
		}
		if !ours {
			count++
		}
	}
	return count
}

// vmLimits is how fast this VM's disks may go, or zero if that is unknown.
func (n *Node) vmLimits(ctx context.Context) tuning.Limits {
	name := n.knownSize.Load()
	if name == nil {
		name = new(n.sizeName(n.readFacts(ctx)))
		if *name != "" {
			n.knownSize.Store(name)
		}
	}
	size, _ := vmsize.Lookup(*name)
	return tuning.Limits{IOPS: float64(size.IOPS), MBps: float64(size.MiBps)}
}
