package fakekube_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestAStockInformerSyncsAndFollows(t *testing.T) {
	api := fakekube.New(fakekube.Options{})
	api.Put(fakekube.Node("old", "", ""))
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	nodes := dynamic.NewForConfigOrDie(&rest.Config{Host: server.URL}).Resource(schema.GroupVersionResource{Version: "v1", Resource: "nodes"})
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return nodes.List(ctx, opts)
		},
		WatchFuncWithContext: nodes.Watch,
	}, &unstructured.Unstructured{}, 0)
	go informer.RunWithContext(t.Context())
	await := func(want string) {
		if err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			return informer.HasSynced() && strings.Join(informer.GetStore().ListKeys(), ",") == want, nil
		}); err != nil {
			t.Fatalf("the informer holds %v, want %s", informer.GetStore().ListKeys(), want)
		}
	}
	await("old")
	api.Put(fakekube.Node("new", "", ""))
	api.Delete(fakekube.Node("old", "", ""))
	await("new")
}

func TestOnlyTheLeastIsOfferedByDefault(t *testing.T) {
	for request, want := range map[string]int{
		"GET /apis/storage.k8s.io/v1/volumeattachments": http.StatusOK,
		"GET /api/v1/persistentvolumes":                 http.StatusOK,
		"GET /api/v1/namespaces/kube-system/secrets":    http.StatusNotFound,
		"GET /apis/storage.k8s.io/v1/csinodes":          http.StatusNotFound,
		"POST /api/v1/nodes":                            http.StatusNotFound,
		"GET /version":                                  http.StatusNotFound,
	} {
		method, path, _ := strings.Cut(request, " ")
		reply := httptest.NewRecorder()
		fakekube.New(fakekube.Options{}).ServeHTTP(reply, httptest.NewRequest(method, path, nil))
		if reply.Code != want {
			t.Errorf("%s: status %d, want %d", request, reply.Code, want)
		}
	}
}

func TestAWatchFromForgottenHistoryExpires(t *testing.T) {
	api, volume := fakekube.New(fakekube.Options{}), fakekube.Volume("pv", "/disk")
	for range 5000 {
		api.Put(volume)
	}
	reply := httptest.NewRecorder()
	api.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/api/v1/persistentvolumes?watch=true&resourceVersion=2&timeoutSeconds=1", nil))
	if body := reply.Body.String(); !strings.HasPrefix(body, `{"type":"ERROR"`) || !strings.Contains(body, `"code":410`) {
		t.Errorf("got %.200s", body)
	}
}
