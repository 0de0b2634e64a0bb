package kube

import (
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/cluster"
)

const (
	resourceGroupLabel = "kubernetes.azure.com/resource-group"
	// inTreeHeir is the driver to which Kubernetes sends in-tree Azure disks.
	inTreeHeir = "disk.csi.azure.com"
)

// object is the part of an API object that the driver decodes.
type object interface{ identity() objectMeta }

type objectMeta struct{ Name, ResourceVersion string }

type nodeObject struct {
	Metadata struct {
		objectMeta
		Labels map[string]string
	}
	Spec struct {
		ProviderID string
		Taints     []taint
	}
	Status struct {
		Addresses       []struct{ Type, Address string }
		Conditions      []struct{ Type, Status string }
		VolumesInUse    []string
		VolumesAttached []struct{ Name string }
	}
}

type taint struct{ Key, Value string }

func (n nodeObject) identity() objectMeta { return n.Metadata.objectMeta }

func (n nodeObject) summary(driver string) cluster.Node {
	node := cluster.Node{
		Name:          n.Metadata.Name,
		ProviderID:    n.Spec.ProviderID,
		ResourceGroup: n.Metadata.Labels[resourceGroupLabel],
		HasVolumes:    len(n.volumeIDs(driver)) > 0,
		Fence:         n.fence(driver),
	}
	for _, address := range n.Status.Addresses {
		if address.Type == "InternalIP" {
			node.PrivateIPs = append(node.PrivateIPs, address.Address)
		}
	}
	for _, condition := range n.Status.Conditions {
		if condition.Type == "Ready" {
			node.Ready = condition.Status == "True"
		}
	}
	return node
}

// volumeIDs returns the driver's volumes that the node was told of or wants to use.
func (n nodeObject) volumeIDs(driver string) []string {
	names := slices.Clone(n.Status.VolumesInUse)
	for _, attached := range n.Status.VolumesAttached {
		names = append(names, attached.Name)
	}
	var ids []string
	for _, name := range names {
		id, ours := strings.CutPrefix(name, "kubernetes.io/csi/"+driver+"^")
		if !ours && driver == inTreeHeir {
			id, ours = strings.CutPrefix(name, "kubernetes.io/azure-disk/")
		}
		if ours && !containsFold(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func containsFold(ids []string, id string) bool {
	return slices.ContainsFunc(ids, func(other string) bool { return strings.EqualFold(other, id) })
}

type volumeObject struct {
	Metadata struct {
		objectMeta
		UID         string
		Annotations map[string]string
	}
	Spec   volumeSpec
	Status struct{ Phase string }
}

func (v volumeObject) identity() objectMeta { return v.Metadata.objectMeta }

type volumeSpec struct {
	CSI       struct{ Driver, VolumeHandle string }
	AzureDisk struct{ DiskURI string }
	ClaimRef  *reference
}

// handle is empty for another driver's volume.
func (s volumeSpec) handle(driver string) string {
	switch driver {
	case s.CSI.Driver:
		return s.CSI.VolumeHandle
	case inTreeHeir:
		return s.AzureDisk.DiskURI
	}
	return ""
}

type reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	UID        string `json:"uid,omitempty"`
}

type attachmentObject struct {
	Metadata struct {
		objectMeta
		DeletionTimestamp string
	}
	Spec struct {
		Attacher, NodeName string
		Source             struct {
			PersistentVolumeName string
			InlineVolumeSpec     volumeSpec
		}
	}
	Status struct {
		Attached           bool
		AttachmentMetadata struct{ LUN string }
	}
}

func (a attachmentObject) identity() objectMeta { return a.Metadata.objectMeta }

func (a attachmentObject) lun() (int, bool) { return cluster.ParseLUN(a.Status.AttachmentMetadata.LUN) }
