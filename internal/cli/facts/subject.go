package facts

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Kind is a kind of object that can be asked about, by kubectl's short name.
type Kind string

// The kinds.
const (
	KindPod    Kind = "pod"
	KindClaim  Kind = "pvc"
	KindVolume Kind = "pv"
	KindNode   Kind = "node"
)

var kindsByName = map[string]Kind{
	"po": KindPod, "pod": KindPod, "pvc": KindClaim, "persistentvolumeclaim": KindClaim,
	"pv": KindVolume, "persistentvolume": KindVolume, "no": KindNode, "node": KindNode,
}

// ParseKind reads a kind as kubectl would.
func ParseKind(text string) (Kind, bool) {
	kind, known := kindsByName[strings.TrimSuffix(strings.ToLower(text), "s")]
	return kind, known
}

// Namespaced reports whether objects of the kind live in a namespace.
func (k Kind) Namespaced() bool { return k == KindPod || k == KindClaim }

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
		kindName, name, _ := strings.Cut(prefix+arg, "/")
		kind, known := ParseKind(kindName)
		if !known || name == "" {
			return nil, fmt.Errorf("%q is not pod/NAME, pvc/NAME, pv/NAME or node/NAME", prefix+arg)
		}
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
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
	}
	return f.Nodes.Presence(s.Key())
}

// Unsettled returns the driver's claims that something waits for, or that wait for something.
func (f *Facts) Unsettled() (subjects []Subject) {
	awaited, moving := map[string]bool{}, map[string]bool{}
	for _, pod := range f.Pods.All() {
		for _, name := range pod.Claims {
			key := Key(pod.Namespace, name)
			awaited[key] = awaited[key] || (!pod.Ended && (!pod.Started || !pod.Deleted.IsZero()))
		}
	}
	for _, a := range f.Attachments.All() {
		moving[a.Volume] = moving[a.Volume] || !a.Settled()
	}
	for _, claim := range f.Claims.All() {
		volume, class := f.Volumes.Find(claim.Volume), f.Classes.Find(claim.Class)
		foreign := (volume != nil && !volume.Ours) || (volume == nil && class != nil && !class.Ours)
		unbound := claim.Phase != "Bound" && (class == nil || !class.WaitsForPod)
		if !foreign && (unbound || claim.Growing || !claim.Deleted.IsZero() || awaited[Key(claim.Namespace, claim.Name)] || (claim.Volume != "" && moving[claim.Volume])) {
			subjects = append(subjects, Subject{Kind: KindClaim, Namespace: claim.Namespace, Name: claim.Name})
		}
	}
	return subjects
}
