// Package fakekube is a small Kubernetes API for tests and benchmarks.
//
// It speaks JSON only, and has no authentication, validation or field selectors. By
// default it offers the least that a controller may meet: get, list and watch
// on Nodes, VolumeAttachments and PersistentVolumes.
package fakekube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// historySize is how many changes a watch can fall behind before it expires.
const historySize = 4096

// Object is a pointer to one of the k8s.io/api types that the server offers.
type Object interface {
	metav1.Object
	runtime.Object
}

// Options says what the server offers beyond the least.
type Options struct {
	// Full adds the other kinds that the plugin and the CLI use, and create, update, patch and delete on everything.
	Full bool
}

// Server is an http.Handler. Its methods are safe for concurrent use.
type Server struct {
	full        bool
	collections []*collection

	mu       sync.Mutex
	version  int
	requests map[string]int
}

type collection struct {
	kind     schema.GroupVersionKind
	plural   string
	optional bool

	// objects are kept encoded, by "namespace/name", so that a list only copies bytes.
	objects map[string][]byte
	// sorted holds the objects in order, or is nil after a change.
	sorted  []change
	history []change
	// forgotten is the version of the last change that has left the history.
	forgotten int
	changed   chan struct{}
}

type change struct {
	version int
	kind    watch.EventType
	key     string
	object  []byte
}

// New returns an empty server.
func New(opts Options) *Server {
	s := &Server{full: opts.Full, version: 1, requests: map[string]int{}}
	offer := func(group, kind, plural string, optional bool) {
		s.collections = append(s.collections, &collection{
			kind: schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind}, plural: plural, optional: optional,
			objects: map[string][]byte{}, changed: make(chan struct{}),
		})
	}
	offer("", "Node", "nodes", false)
	offer("", "PersistentVolume", "persistentvolumes", false)
	offer("storage.k8s.io", "VolumeAttachment", "volumeattachments", false)
	offer("", "Secret", "secrets", true)
	offer("", "Event", "events", true)
	offer("storage.k8s.io", "CSINode", "csinodes", true)
	offer("coordination.k8s.io", "Lease", "leases", true)
	offer("", "Pod", "pods", true)
	offer("", "Namespace", "namespaces", true)
	offer("storage.k8s.io", "CSIDriver", "csidrivers", true)
	offer(snapshotGroup, "VolumeSnapshot", "volumesnapshots", true)
	offer("", "PersistentVolumeClaim", "persistentvolumeclaims", true)
	offer("storage.k8s.io", "StorageClass", "storageclasses", true)
	offer("storage.k8s.io", "VolumeAttributesClass", "volumeattributesclasses", true)
	offer("apps", "StatefulSet", "statefulsets", true)
	offer("apps", "Deployment", "deployments", true)
	offer("apps", "DaemonSet", "daemonsets", true)
	offer(snapshotGroup, "VolumeSnapshotContent", "volumesnapshotcontents", true)
	offer(snapshotGroup, "VolumeSnapshotClass", "volumesnapshotclasses", true)
	offer("group"+snapshotGroup, "VolumeGroupSnapshot", "volumegroupsnapshots", true)
	offer("group"+snapshotGroup, "VolumeGroupSnapshotContent", "volumegroupsnapshotcontents", true)
	offer("group"+snapshotGroup, "VolumeGroupSnapshotClass", "volumegroupsnapshotclasses", true)
	return s
}

// Put creates or replaces objects. It does not keep or change its arguments.
func (s *Server) Put(objects ...Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, object := range objects {
		s.commit(s.collectionOf(object), object.DeepCopyObject().(Object), false)
	}
}

// Delete removes the object with this one's type and name, if there is one.
func (s *Server) Delete(object Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collectionOf(object)
	if stored, ok := c.objects[keyOf(object)]; ok {
		last := new(unstructured.Unstructured)
		must(last.UnmarshalJSON(stored))
		s.commit(c, last, true)
	}
}

// List returns the stored objects of one type, in order of namespace and name.
func List[T any, P interface {
	*T
	Object
}](s *Server) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collectionOf(P(new(T)))
	objects := make([]T, len(c.objects))
	for i, key := range slices.Sorted(maps.Keys(c.objects)) {
		must(json.Unmarshal(c.objects[key], &objects[i]))
	}
	return objects
}

// Requests counts the requests so far by verb and resource, as in "list nodes".
func (s *Server) Requests() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.requests)
}

func (s *Server) collectionOf(object Object) *collection {
	kind := cmp.Or(object.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(object).Elem().Name())
	for _, c := range s.collections {
		if c.kind.Kind == kind {
			return c
		}
	}
	panic(fmt.Sprintf("fakekube does not offer %T", object))
}

func keyOf(object Object) string { return object.GetNamespace() + "/" + object.GetName() }

// commit stores or removes an object, tells the watchers and returns its encoding.
func (s *Server) commit(c *collection, object Object, remove bool) []byte {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	object.GetObjectKind().SetGroupVersionKind(c.kind)
	encoded, err := json.Marshal(object)
	must(err)

	next := change{version: s.version, kind: watch.Added, key: keyOf(object), object: encoded}
	if _, exists := c.objects[next.key]; exists {
		next.kind = watch.Modified
	}
	c.objects[next.key], c.sorted = encoded, nil
	if remove {
		next.kind = watch.Deleted
		delete(c.objects, next.key)
	}
	if c.history = append(c.history, next); len(c.history) > historySize {
		c.forgotten, c.history = c.history[0].version, c.history[1:]
	}
	close(c.changed)
	c.changed = make(chan struct{})
	return encoded
}

// must is for encoding API types and decoding the result, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
