package fakekube

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
)

// WriteKubeconfig writes a kubeconfig for a server at a URL such as http://127.0.0.1:8080.
func WriteKubeconfig(path, serverURL string) error {
	return os.WriteFile(path, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: fake
clusters: [{name: fake, cluster: {server: %q}}]
contexts: [{name: fake, context: {cluster: fake, user: fake}}]
users: [{name: fake, user: {}}]
`, serverURL), 0o600)
}

// target is what a request's path names.
type target struct {
	*collection
	namespace, name string
}

func (t target) key() string { return t.namespace + "/" + t.name }

func (t target) covers(key string) bool {
	return t.namespace == "" || strings.HasPrefix(key, t.namespace+"/")
}

func (t target) resource() schema.GroupResource {
	return schema.GroupResource{Group: t.kind.Group, Resource: t.plural}
}

func (s *Server) route(path string) (t target, ok bool) {
	for _, t.collection = range s.collections {
		prefix := "/apis/" + t.kind.Group + "/v1/"
		if t.kind.Group == "" {
			prefix = "/api/v1/"
		}
		rest, inGroup := strings.CutPrefix(strings.TrimSuffix(path, "/status"), prefix)
		parts := strings.Split(rest, "/")
		if len(parts) > 2 && parts[0] == "namespaces" {
			t.namespace, parts = parts[1], parts[2:]
		}
		if inGroup && parts[0] == t.plural && len(parts) <= 2 {
			t.name = strings.Join(parts[1:], "")
			return t, s.full || !t.optional
		}
	}
	return t, false
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if strings.HasSuffix(r.URL.Path, "subjectaccessreviews") {
		review(w, r)
		return
	}
	t, offered := s.route(r.URL.Path)
	watching, _ := strconv.ParseBool(r.URL.Query().Get("watch"))
	var verb string
	var serve func(http.ResponseWriter, *http.Request, target) *apierrors.StatusError
	switch {
	case !offered:
	case r.Method == http.MethodGet && t.name != "":
		verb, serve = "get", s.get
	case r.Method == http.MethodGet && watching:
		verb, serve = "watch", s.watch
	case r.Method == http.MethodGet:
		verb, serve = "list", s.list
	case r.Method == http.MethodPost && s.full:
		verb, serve = "create", s.create
	case r.Method == http.MethodPatch && s.full:
		verb, serve = "patch", s.change
	case r.Method == http.MethodPut && s.full:
		verb, serve = "update", s.change
	case r.Method == http.MethodDelete && s.full:
		verb, serve = "delete", s.remove
	}
	err := apierrors.NewGenericServerResponse(http.StatusNotFound, r.Method, schema.GroupResource{}, "", "", 0, false)
	if serve != nil {
		s.mu.Lock()
		s.requests[verb+" "+t.plural]++
		s.mu.Unlock()
		err = serve(w, r, t)
	}
	if err != nil {
		w.WriteHeader(int(err.ErrStatus.Code))
		_, _ = w.Write(encodeStatus(err))
	}
}

// Allowed is the one bearer token, and the one name of a service account, that access reviews allow.
const Allowed = "allowed"

func review(w http.ResponseWriter, r *http.Request) {
	var asked unstructured.Unstructured
	must(json.NewDecoder(r.Body).Decode(&asked))
	user, _, _ := unstructured.NestedString(asked.Object, "spec", "user")
	asked.Object["status"] = map[string]bool{"allowed": r.Header.Get("Authorization") == "Bearer "+Allowed || strings.HasSuffix(user, ":"+Allowed)}
	_ = json.NewEncoder(w).Encode(asked.Object)
}

func encodeStatus(failure *apierrors.StatusError) []byte {
	status := failure.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	encoded, err := json.Marshal(status)
	must(err)
	return encoded
}

func (s *Server) get(w http.ResponseWriter, _ *http.Request, t target) *apierrors.StatusError {
	s.mu.Lock()
	object, ok := t.objects[t.key()]
	s.mu.Unlock()
	if !ok {
		return apierrors.NewNotFound(t.resource(), t.name)
	}
	_, _ = w.Write(object)
	return nil
}

// snapshot returns the objects whose keys follow after, in order, and the current version.
func (s *Server) snapshot(t target, after string) (objects []change, version int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.sorted == nil {
		for _, key := range slices.Sorted(maps.Keys(t.objects)) {
			t.sorted = append(t.sorted, change{kind: watch.Added, key: key, object: t.objects[key]})
		}
	}
	objects = t.sorted[sort.Search(len(t.sorted), func(i int) bool { return t.sorted[i].key > after }):]
	if t.namespace != "" {
		objects = slices.DeleteFunc(slices.Clone(objects), func(c change) bool { return !t.covers(c.key) })
	}
	return objects, s.version
}

// list gives every page the first page's version. Later pages may be newer than
// that, which a watch from that version puts right.
func (s *Server) list(w http.ResponseWriter, r *http.Request, t target) *apierrors.StatusError {
	query := r.URL.Query()
	version, after, continued := strings.Cut(query.Get("continue"), ":")
	objects, current := s.snapshot(t, after)
	if !continued {
		version = strconv.Itoa(current)
	}
	if selector, err := labels.Parse(query.Get("labelSelector")); err == nil && !selector.Empty() {
		objects = slices.DeleteFunc(slices.Clone(objects), func(c change) bool {
			var object metav1.PartialObjectMetadata
			must(json.Unmarshal(c.object, &object))
			return !selector.Matches(labels.Set(object.Labels))
		})
	}
	next := ""
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && limit < len(objects) {
		objects, next = objects[:limit], version+":"+objects[limit-1].key
	}
	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprintf(out, `{"kind":"%sList","apiVersion":%q,"metadata":{"resourceVersion":%q,"continue":%q},"items":[`,
		t.kind.Kind, t.kind.GroupVersion().String(), version, next)
	for i, o := range objects {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		_, _ = out.Write(o.object)
	}
	_, _ = out.WriteString("]}")
	_ = out.Flush()
	return nil
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, t target) *apierrors.StatusError {
	query := r.URL.Query()
	if query.Has("sendInitialEvents") {
		// As a server without the feature answers. Clients then list and watch.
		return apierrors.NewInvalid(schema.GroupKind{Group: "meta.k8s.io", Kind: "ListOptions"}, "", field.ErrorList{
			field.Forbidden(field.NewPath("sendInitialEvents"), "watch-list is not enabled"),
		})
	}
	var timeout <-chan time.Time
	if seconds, _ := strconv.Atoi(query.Get("timeoutSeconds")); seconds > 0 {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	send := func(changes ...change) {
		for _, c := range changes {
			if c.kind == watch.Error || t.covers(c.key) {
				fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", c.kind, c.object)
			}
		}
		_ = http.NewResponseController(w).Flush()
	}
	seen, _ := strconv.Atoi(query.Get("resourceVersion"))
	if seen == 0 {
		var existing []change
		existing, seen = s.snapshot(t, "")
		send(existing...)
	}
	for {
		s.mu.Lock()
		history, expired, changed, now := t.history, seen < t.forgotten, t.changed, s.version
		s.mu.Unlock()
		if expired {
			send(change{kind: watch.Error, object: encodeStatus(apierrors.NewResourceExpired("too old resource version"))})
			return nil
		}
		first, _ := slices.BinarySearchFunc(history, seen+1, func(c change, version int) int { return c.version - version })
		send(history[first:]...)
		seen = now
		select {
		case <-changed:
		case <-timeout:
			return nil
		case <-r.Context().Done():
			return nil
		}
	}
}

func (s *Server) create(w http.ResponseWriter, r *http.Request, t target) *apierrors.StatusError {
	object := new(unstructured.Unstructured)
	if err := json.NewDecoder(r.Body).Decode(object); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	object.SetNamespace(t.namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, exists := t.objects[keyOf(object)]; exists {
		return apierrors.NewAlreadyExists(t.resource(), object.GetName())
	}
	if w.WriteHeader(http.StatusCreated); r.URL.Query().Has("dryRun") {
		_ = json.NewEncoder(w).Encode(object)
		return nil
	}
	_, _ = w.Write(s.commit(t.collection, object, false))
	return nil
}

// remove knows no finalizers.
func (s *Server) remove(w http.ResponseWriter, r *http.Request, t target) *apierrors.StatusError {
	var options metav1.DeleteOptions
	_ = json.NewDecoder(r.Body).Decode(&options) // They may be left out.
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, ok := t.objects[t.key()]
	if !ok {
		return apierrors.NewNotFound(t.resource(), t.name)
	}
	var object unstructured.Unstructured
	must(object.UnmarshalJSON(stored))
	if only := options.Preconditions; only != nil && only.ResourceVersion != nil && *only.ResourceVersion != object.GetResourceVersion() {
		return apierrors.NewConflict(t.resource(), t.name, errors.New("the object has been modified"))
	}
	_, _ = w.Write(s.commit(t.collection, &object, true))
	return nil
}

// change serves a patch or an update.
func (s *Server) change(w http.ResponseWriter, r *http.Request, t target) *apierrors.StatusError {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, ok := t.objects[t.key()]
	if !ok {
		return apierrors.NewNotFound(t.resource(), t.name)
	}
	var before, after unstructured.Unstructured
	must(before.UnmarshalJSON(stored))
	if r.Method == http.MethodPatch {
		body, err = applyPatch(types.PatchType(r.Header.Get("Content-Type")), stored, body)
	}
	if err == nil {
		err = after.UnmarshalJSON(body)
	}
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if after.GetResourceVersion() != before.GetResourceVersion() {
		return apierrors.NewConflict(t.resource(), t.name, errors.New("the object has been modified"))
	}
	_, _ = w.Write(s.commit(t.collection, &after, false))
	return nil
}

func applyPatch(kind types.PatchType, object, patch []byte) ([]byte, error) {
	switch kind {
	case types.MergePatchType:
		return jsonpatch.MergePatch(object, patch)
	case types.JSONPatchType:
		operations, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		}
		return operations.Apply(object)
	}
	return nil, fmt.Errorf("patch type %q is not offered", kind)
}
