package azure

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
)

// ResourceType is the kind of resource that an ID names.
type ResourceType string

// The resource types of Microsoft.Compute that the driver handles.
const (
	TypeDisk     ResourceType = "disks"
	TypeSnapshot ResourceType = "snapshots"
	TypeVM       ResourceType = "virtualMachines"
	TypeScaleSet ResourceType = "virtualMachineScaleSets"
	TypeKeySet   ResourceType = "diskEncryptionSets"
)

// Group is a resource group.
type Group struct {
	Subscription string
	Name         string
}

// Key is the same for every spelling of the group.
func (g Group) Key() string { return strings.ToLower(g.String()) }

func (g Group) String() string {
	return "/subscriptions/" + g.Subscription + "/resourceGroups/" + g.Name
}

// ID names a compute resource. Azure ignores letter case in IDs and varies it
// in its replies, so compare with Equal and index by Key.
type ID struct {
	Group Group
	Type  ResourceType
	// ScaleSet is set only for an instance of a Uniform scale set, whose Name
	// is its instance number.
	ScaleSet string
	Name     string
}

func (id ID) String() string {
	parent := ""
	if id.ScaleSet != "" {
		parent = string(TypeScaleSet) + "/" + id.ScaleSet + "/"
	}
	return id.Group.String() + "/providers/Microsoft.Compute/" + parent + string(id.Type) + "/" + id.Name
}

// Key is the same for every spelling of the ID.
func (id ID) Key() string { return strings.ToLower(id.String()) }

// Equal reports whether two IDs name one resource.
func (id ID) Equal(other ID) bool { return id.Key() == other.Key() }

// IsZero reports whether the ID is unset.
func (id ID) IsZero() bool { return id == ID{} }

// ShortName is the name that Azure's portal and instance metadata show.
func (id ID) ShortName() string {
	if id.ScaleSet != "" {
		return id.ScaleSet + "_" + id.Name
	}
	return id.Name
}

// ParseID reads the ID of a disk, snapshot, scale set or plain VM.
func ParseID(text string, want ResourceType) (ID, error) {
	parts := strings.Split(text, "/")
	// Static volumes in the field misspell the fixed words, so only the type is checked.
	if len(parts) != 9 || parts[0] != "" || !strings.EqualFold(parts[7], string(want)) || !usableNames(parts[1:]) {
		return ID{}, fmt.Errorf("%q is not of the form /subscriptions/{id}/resourceGroups/{group}/providers/Microsoft.Compute/%s/{name}", WithoutQuery(text), want)
	}
	return ID{Group: Group{Subscription: parts[2], Name: parts[4]}, Type: want, Name: parts[8]}, nil
}

// ParseVMID reads the ID of a VM of any kind, in any of the forms that Azure uses.
func ParseVMID(text string) (ID, error) {
	parts := strings.Split(text, "/")
	if len(parts) != 11 || !strings.EqualFold(parts[9], string(TypeVM)) || !usableNames(parts[10:]) {
		return ParseID(text, TypeVM)
	}
	set, err := ParseID(strings.Join(parts[:9], "/"), TypeScaleSet)
	if err != nil {
		return ID{}, err
	}
	// A disk's managedBy calls Uniform instance n "{set}_{n}". A Flexible VM is
	// "{set}_{8 hex digits}", and is a plain VM even when listed under its set.
	const flexibleSuffixLength = 8
	name := parts[10]
	suffix, prefixed := strings.CutPrefix(strings.ToLower(name), strings.ToLower(set.Name)+"_")
	if strings.Trim(suffix, "0123456789") != "" || suffix == "" || (prefixed && len(suffix) == flexibleSuffixLength) {
		return ID{Group: set.Group, Type: TypeVM, Name: name}, nil
	}
	return ID{Group: set.Group, Type: TypeVM, ScaleSet: set.Name, Name: suffix}, nil
}

// ParseProviderID reads the provider ID of a Kubernetes Node.
func ParseProviderID(providerID string) (ID, error) {
	scheme, path, _ := strings.Cut(providerID, "://")
	if !strings.EqualFold(scheme, "azure") {
		return ID{}, fmt.Errorf("provider ID %q is not Azure's", providerID)
	}
	id, err := ParseVMID("/" + strings.TrimLeft(path, "/"))
	if err != nil {
		return ID{}, fmt.Errorf("malformed provider ID: %w", err)
	}
	return id, nil
}

// UsableName reports whether text can be one segment of a resource's path.
func UsableName(text string) bool {
	return text != "" && text != "." && text != ".." &&
		!strings.ContainsAny(text, `/\?#%`) && !strings.ContainsFunc(text, unicode.IsControl)
}

func usableNames(parts []string) bool {
	for _, part := range parts {
		if !UsableName(part) {
			return false
		}
	}
	return true
}

// WithoutQuery makes a volume handle safe to show: a URL's query may be a signature.
func WithoutQuery(handle string) string {
	if before, _, found := strings.Cut(handle, "?"); found {
		return before + "?[hidden]"
	}
	return handle
}

// Volume is anything that can be a data disk: a managed disk or a VHD blob.
type Volume struct {
	// Disk is zero for a VHD.
	Disk ID
	// VHD is the blob's URL.
	VHD string
}

// ParseVolume reads a CSI volume ID.
func ParseVolume(handle string) (Volume, error) {
	if !strings.Contains(handle, "://") {
		id, err := ParseID(handle, TypeDisk)
		return Volume{Disk: id}, err
	}
	blob, err := url.Parse(handle)
	if err != nil || (blob.Scheme != "https" && blob.Scheme != "http") || blob.Host == "" || blob.User != nil ||
		blob.RawQuery != "" || !strings.Contains(strings.Trim(blob.Path, "/"), "/") {
		return Volume{}, fmt.Errorf("the volume handle is not a VHD URL of the form https://{account host}/{container}/{blob}, without a query")
	}
	return Volume{VHD: handle}, nil
}

// IsVHD reports whether the volume is an unmanaged disk.
func (v Volume) IsVHD() bool { return v.VHD != "" }

// Key is the same for every spelling of the volume.
func (v Volume) Key() string {
	if !v.IsVHD() {
		return v.Disk.Key()
	}
	// Unlike resource names, blob names are case-sensitive.
	_, rest, _ := strings.Cut(v.VHD, "://")
	host, path, _ := strings.Cut(rest, "/")
	return strings.ToLower(host) + "/" + path
}

// Name is the disk's or blob's own name.
func (v Volume) Name() string {
	if v.IsVHD() {
		return v.VHD[strings.LastIndexByte(v.VHD, '/')+1:]
	}
	return v.Disk.Name
}

func (v Volume) String() string {
	if v.IsVHD() {
		return v.VHD
	}
	return v.Disk.String()
}
