package kube

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// API has the kinds of object that the plugin and the CLI use.
type API struct {
	Nodes            Resource[corev1.Node]
	Pods             Resource[corev1.Pod]
	Claims           Resource[corev1.PersistentVolumeClaim]
	Volumes          Resource[corev1.PersistentVolume]
	Secrets          Resource[corev1.Secret]
	Events           Resource[corev1.Event]
	Namespaces       Resource[corev1.Namespace]
	Leases           Resource[coordinationv1.Lease]
	CSIDrivers       Resource[storagev1.CSIDriver]
	Attachments      Resource[storagev1.VolumeAttachment]
	CSINodes         Resource[storagev1.CSINode]
	Classes          Resource[storagev1.StorageClass]
	AttributeClasses Resource[storagev1.VolumeAttributesClass]
	Deployments      Resource[appsv1.Deployment]
	StatefulSets     Resource[appsv1.StatefulSet]
	DaemonSets       Resource[appsv1.DaemonSet]
	SnapshotClasses  Resource[unstructured.Unstructured]
	SnapshotContents Resource[unstructured.Unstructured]
	Snapshots        Resource[unstructured.Unstructured]

	GroupSnapshotClasses  Resource[unstructured.Unstructured]
	GroupSnapshotContents Resource[unstructured.Unstructured]
	GroupSnapshots        Resource[unstructured.Unstructured]

	reviews authorizationclient.AuthorizationV1Interface
	custom  dynamic.Interface
	// root reaches any path of the server.
	root rest.Interface
}

// NewAPI makes no request. All resources share the config's QPS and Burst, and timeout bounds each request about one object.
func NewAPI(config *rest.Config, timeout time.Duration) (API, error) {
	config = rest.CopyConfig(config)
	// Every server reads JSON. Those that can answer in protobuf, which is far cheaper to decode, may do so.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	if config.QPS > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, config.Burst)
	}
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return API{}, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	core, coreErr := coreclient.NewForConfigAndClient(config, connection)
	storage, storageErr := storageclient.NewForConfigAndClient(config, connection)
	apps, appsErr := appsclient.NewForConfigAndClient(config, connection)
	custom, customErr := dynamic.NewForConfigAndClient(config, connection)
	reviews, reviewsErr := authorizationclient.NewForConfigAndClient(config, connection)
	coordination, coordinationErr := coordinationclient.NewForConfigAndClient(config, connection)
	if err := cmp.Or(coordinationErr, coreErr, storageErr, appsErr, customErr, reviewsErr); err != nil {
		return API{}, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	snapshots := func(plural string) Resource[unstructured.Unstructured] {
		kind := schema.GroupVersionResource{Group: "snapshot.storage.k8s.io", Version: "v1", Resource: plural}
		if strings.HasPrefix(plural, "volumegroup") {
			kind.Group = "group" + kind.Group
		}
		return namespaced(plural, timeout, func(namespace string) customClient { return customClient{custom.Resource(kind).Namespace(namespace)} })
	}
	api := API{
		Nodes:            clusterWide("nodes", timeout, core.Nodes),
		Pods:             namespaced("pods", timeout, core.Pods),
		Claims:           namespaced("persistentvolumeclaims", timeout, core.PersistentVolumeClaims),
		Volumes:          clusterWide("persistentvolumes", timeout, core.PersistentVolumes),
		Secrets:          namespaced("secrets", timeout, core.Secrets),
		Events:           namespaced("events", timeout, core.Events),
		Attachments:      clusterWide("volumeattachments", timeout, storage.VolumeAttachments),
		CSINodes:         clusterWide("csinodes", timeout, storage.CSINodes),
		Classes:          clusterWide("storageclasses", timeout, storage.StorageClasses),
		AttributeClasses: clusterWide("volumeattributesclasses", timeout, storage.VolumeAttributesClasses),
		Deployments:      namespaced("deployments", timeout, apps.Deployments),
		StatefulSets:     namespaced("statefulsets", timeout, apps.StatefulSets),
		DaemonSets:       namespaced("daemonsets", timeout, apps.DaemonSets),
		SnapshotClasses:  snapshots("volumesnapshotclasses"),
		SnapshotContents: snapshots("volumesnapshotcontents"),
		Snapshots:        snapshots("volumesnapshots"),
		Namespaces:       clusterWide("namespaces", timeout, core.Namespaces),
		Leases:           namespaced("leases", timeout, coordination.Leases),
		CSIDrivers:       clusterWide("csidrivers", timeout, storage.CSIDrivers),

		GroupSnapshotClasses:  snapshots("volumegroupsnapshotclasses"),
		GroupSnapshotContents: snapshots("volumegroupsnapshotcontents"),
		GroupSnapshots:        snapshots("volumegroupsnapshots"),

		reviews: reviews, custom: custom, root: core.RESTClient(),
	}
	api.Nodes.pageSize = nodePageSize
	return api, nil
}

// Secret returns one key of a Secret. It is not found if either is absent.
func (a *API) Secret(ctx context.Context, namespace, name, key string) (data []byte, found bool, err error) {
	secret, err := a.Secrets.In(namespace).Get(ctx, name)
	if secret != nil {
		data, found = secret.Data[key]
	}
	return data, found, err
}
