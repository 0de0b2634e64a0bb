package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NodeKind is how a VM is managed.
type NodeKind string

// The kinds of node. All but Uniform are plain VM resources.
const (
	Standalone      NodeKind = "standalone"
	AvailabilitySet NodeKind = "availability-set"
	Flexible        NodeKind = "flexible"
	Uniform         NodeKind = "uniform"
)

// Power is a VM's power state.
type Power string

// The power states. A hibernated VM reads as deallocated, with a status that says so.
const (
	Running      Power = "running"
	Starting     Power = "starting"
	Stopping     Power = "stopping"
	Stopped      Power = "stopped"
	Deallocating Power = "deallocating"
	Deallocated  Power = "deallocated"
	Hibernated   Power = "hibernated"
)

// NodeSpec describes a VM to add. Every field has a default.
type NodeSpec struct {
	Kind NodeKind // Standalone by default
	// Name is the VM's. That of a Uniform instance is always {Pool}_{InstanceID}.
	Name string
	// ComputerName is by default the name, or in a scale set its prefix and six characters.
	ComputerName string
	// Pool is the scale set or availability set, which is made if need be.
	Pool string
	// InstanceID is a Uniform instance's decimal number, by default the next one.
	InstanceID string

	Subscription, Group, Location string
	Zone                          string // "1", or empty for none
	FaultDomain                   int
	EdgeZone                      string

	Size     string // one of [Sizes]; Standard_D8s_v3, with 16 data disks, by default
	UltraSSD bool
	// EncryptionSet is the ID of the OS disk's disk encryption set.
	EncryptionSet string
	Tags          map[string]string
	PrivateIP     string
	// UdevLinks adds the links under dev/disk/azure, given Options.DataDir.
	UdevLinks bool
}

// Node is the ground truth about a VM at one moment.
type Node struct {
	NodeSpec
	ID           string
	ProviderID   string
	VMID         string
	NIC          string
	MaxDataDisks int
	// SysRoot and DevRoot stand for its /sys and /dev, given Options.DataDir.
	SysRoot, DevRoot string

	ProvisioningState string
	Power             Power
	Writing           bool // a write is running
	// Model is what the VM lists, by LUN. It states intent.
	Model []DataDisk
	// Guest maps each LUN to the disk that really is there.
	Guest map[int]string
}

// DataDisk is an entry in a VM's model.
type DataDisk struct {
	LUN              int
	Disk             string // resource ID or VHD URL
	Caching          string
	DeleteOption     string
	WriteAccelerator bool
	EncryptionSet    string
	ToBeDetached     bool
}

// LUN returns where the guest really has the disk.
func (n Node) LUN(diskID string) (lun int, attached bool) {
	for lun, id := range n.Guest {
		if strings.EqualFold(id, diskID) {
			return lun, true
		}
	}
	return 0, false
}

// AddNode adds a running VM with no data disks.
func (c *Cloud) AddNode(spec NodeSpec) (Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, err := c.addVM(spec)
	if err != nil {
		return Node{}, err
	}
	return v.truth(), nil
}

// Node returns the ground truth about a VM.
func (c *Cloud) Node(id string) (node Node, exists bool) {
	err := c.withVM(id, func(v *vm) error {
		node = v.truth()
		return nil
	})
	return node, err == nil
}

// Nodes returns every VM, oldest first.
func (c *Cloud) Nodes() []Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return mapSlice(c.vms.all(), (*vm).truth)
}

func (c *Cloud) withVM(id string, do func(*vm) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.vms.get(id)
	if v == nil {
		return fmt.Errorf("there is no node with the resource ID %q", id)
	}
	return do(v)
}

func (c *Cloud) addVM(spec NodeSpec) (*vm, error) {
	if c.isClosed() {
		return nil, errClosed
	}
	size, known := findSize(cmp.Or(spec.Size, "Standard_D8s_v3"))
	if !known {
		return nil, invalidParameter("vmSize", "The value %s provided for the VM size is not valid. The valid sizes are %s.", spec.Size, strings.Join(Sizes(), ", "))
	}
	if !slices.Contains([]string{"", "1", "2", "3", "4"}, spec.Zone) {
		return nil, badRequest("There is no zone %q: zones are numbered 1 to 4.", spec.Zone)
	}
	g := c.ensureGroup(spec.Subscription, spec.Group)
	c.addresses++
	n := c.addresses + 3
	spec.Kind, spec.Size = cmp.Or(spec.Kind, Standalone), size.name
	spec.Subscription, spec.Group, spec.Location = g.subscription, g.name, regionOf(spec.Location)
	spec.PrivateIP = cmp.Or(spec.PrivateIP, netip.AddrFrom4([4]byte{10, byte(224 + n>>16), byte(n >> 8), byte(n)}).String())
	v := &vm{spec: spec, vmID: c.newGUID(), group: g, size: size, created: time.Now()}
	v.vmState = vmState{provisioning: succeeded, power: Running, tags: cloneTags(spec.Tags)}
	if err := c.placeVM(v); err != nil {
		return nil, err
	}
	if c.vms.get(v.id) != nil {
		return nil, fmt.Errorf("the node %s exists already", v.id)
	}
	if err := c.bootMachine(v); err != nil {
		return nil, err
	}
	var scopes []string
	if v.spec.Kind != Uniform {
		scopes = g.scopes()
	}
	if v.set != nil {
		scopes = append(scopes, v.set.id)
	}
	v.commit()
	c.vms.add(v.id, v, scopes...)
	c.emitOn(v, Event{Kind: NodeAdded})
	return v, nil
}

// placeVM gives the VM its pool, names and ID (documented).
func (c *Cloud) placeVM(v *vm) (err error) {
	spec := &v.spec
	switch spec.Kind {
	case Uniform:
		return c.placeInstance(v)
	case Flexible:
		if v.set, err = c.scaleSetFor(v); err != nil {
			return err
		}
		spec.Name = cmp.Or(spec.Name, spec.Pool+"_"+v.vmID[:8])
		spec.ComputerName = cmp.Or(spec.ComputerName, v.set.spec.ComputerNamePrefix+strings.ToUpper(v.vmID[30:]))
	case AvailabilitySet:
		if spec.Zone != "" {
			return fmt.Errorf("a VM in an availability set has no zone, but %q was given", spec.Zone)
		}
		spec.Pool = cmp.Or(spec.Pool, "avset")
	case Standalone:
	default:
		return fmt.Errorf("%q is not a kind of node: use %s, %s, %s or %s", spec.Kind, Uniform, Flexible, AvailabilitySet, Standalone)
	}
	spec.Name = cmp.Or(spec.Name, "vm-"+strconv.Itoa(c.addresses))
	spec.ComputerName = cmp.Or(spec.ComputerName, spec.Name)
	v.id = v.group.computeID("virtualMachines", spec.Name)
	v.nic = v.group.id() + "/providers/Microsoft.Network/networkInterfaces/" + spec.Name + "-nic"
	return nil
}

func (c *Cloud) placeInstance(v *vm) (err error) {
	if v.set, err = c.scaleSetFor(v); err != nil {
		return err
	}
	spec := &v.spec
	number, err := strconv.ParseUint(cmp.Or(spec.InstanceID, strconv.FormatUint(v.set.next, 10)), 10, 31)
	if err != nil {
		return fmt.Errorf("the instance ID must be a decimal number: %w", err)
	}
	v.set.next = max(v.set.next, number+1)
	spec.InstanceID = strconv.FormatUint(number, 10)
	spec.Name = spec.Pool + "_" + spec.InstanceID
	spec.ComputerName = cmp.Or(spec.ComputerName, fmt.Sprintf("%s%06s", v.set.spec.ComputerNamePrefix, strings.ToUpper(strconv.FormatUint(number, 36))))
	v.id = v.set.id + "/virtualMachines/" + spec.InstanceID
	v.nic = v.id + "/networkInterfaces/" + spec.Pool
	if v.tags == nil { // instances inherit their scale set's tags (unverified)
		v.tags = v.set.spec.Tags
	}
	return nil
}

func cloneTags(tags map[string]string) map[string]string { return maps.Clone(tags) }
