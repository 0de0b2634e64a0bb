package facts

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// Kind is a kind of object that can be asked about, by kubectl's short name.
type Kind string

// The kinds.
const (
	KindPod           Kind = "pod"
	KindClaim         Kind = "pvc"
	KindVolume        Kind = "pv"
	KindNode          Kind = "node"
	KindStatefulSet   Kind = "statefulset"
	KindDeployment    Kind = "deployment"
	KindSnapshot      Kind = "volumesnapshot"
	KindGroupSnapshot Kind = "volumegroupsnapshot"
	// KindDisk is a disk in Azure, and KindDriver the driver itself.
	KindDisk   Kind = "disk"
	KindDriver Kind = "driver"
)

var kindsByName = map[string]Kind{
	"po": KindPod, "pod": KindPod, "pvc": KindClaim, "persistentvolumeclaim": KindClaim,
	"pv": KindVolume, "persistentvolume": KindVolume, "no": KindNode, "node": KindNode,
	"sts": KindStatefulSet, "statefulset": KindStatefulSet, "deploy": KindDeployment, "deployment": KindDeployment,
	"vs": KindSnapshot, "volumesnapshot": KindSnapshot, "vgs": KindGroupSnapshot, "volumegroupsnapshot": KindGroupSnapshot, "disk": KindDisk,
}

// ParseKind reads a kind as kubectl would.
func ParseKind(text string) (Kind, bool) {
	name, _, _ := strings.Cut(strings.ToLower(text), ".") // kubectl prints a kind with its group.
	kind := cmp.Or(kindsByName[name], kindsByName[strings.TrimSuffix(name, "s")])
	return kind, kind != ""
}

// Namespaced reports whether objects of the kind live in a namespace.
func (k Kind) Namespaced() bool {
	return k != KindVolume && k != KindNode && k != KindDisk && k != KindDriver
}

// Subject is an object that is asked about.
type Subject struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// ParseSubjects reads "pod/a pvc/b" or "pod a b".
func ParseSubjects(args []string, namespace string) ([]Subject, error) {
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	var subjects []Subject
	for _, arg := range args {
		if _, err := azure.ParseID(arg, azure.TypeDisk); err == nil {
			subjects = append(subjects, Subject{Kind: KindDisk, Name: arg})
			continue
		}
		kindName, name, _ := strings.Cut(prefix+arg, "/")
		kind, known := ParseKind(kindName)
		if !known || name == "" {
			return nil, fmt.Errorf("%q is not pod/NAME, pvc/NAME, pv/NAME, node/NAME, statefulset/NAME, deployment/NAME, volumesnapshot/NAME, volumegroupsnapshot/NAME or disk/NAME", prefix+arg)
		}
		if (kind == KindDisk && !azure.UsableName(name)) || (kind != KindDisk && len(validation.IsDNS1123Subdomain(name)) > 0) {
			return nil, fmt.Errorf("%q cannot be the name of a %s", name, kind)
		}
		subject := Subject{Kind: kind, Name: name}
		if kind.Namespaced() {
			subject.Namespace = namespace
		}
		subjects = append(subjects, subject)
	}
	return subjects, nil
}

// Key is the subject's key in its table.
func (s Subject) Key() string {
	if s.Kind.Namespaced() {
		return Key(s.Namespace, s.Name)
	}
	return s.Name
}

func (s Subject) String() string {
	if s.Kind.Namespaced() {
		return fmt.Sprintf("%s/%s in namespace %s", s.Kind, s.Name, s.Namespace)
	}
	return string(s.Kind) + "/" + s.Name
}

// PresenceOf says whether a subject exists.
func (f *Facts) PresenceOf(s Subject) Presence {
	switch s.Kind {
	case KindPod:
		return f.Pods.Presence(s.Key())
	case KindClaim:
		return f.Claims.Presence(s.Key())
	case KindVolume:
		return f.Volumes.Presence(s.Key())
	case KindStatefulSet, KindDeployment:
		return f.Workloads.Presence(s.String())
	case KindSnapshot:
		return f.VolumeSnapshots.Presence(s.Key())
	case KindGroupSnapshot:
		return f.GroupSnapshots.Presence(s.Key())
	case KindDisk:
		if len(f.DisksNamed(s.Name)) > 0 {
			return Present
		} else if len(f.Gaps) > 0 {
			return Unknown
		}
		return Absent
	}
	return f.Nodes.Presence(s.Key())
}
