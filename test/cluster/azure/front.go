package main

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/util/cert"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	// frontHost has no address, since the lab has no DNS. So whoever reaches it has used the proxy.
	frontHost        = "management.azure.test"
	proxyAddress     = "127.0.0.1:3128"
	workloadClientID = "44444444-4444-4444-8444-444444444444"
)

// federated are the service accounts whose tokens prove the workload identity.
var federated = []string{
	"system:serviceaccount:kube-system:csi-azuredisk-controller-sa",
	"system:serviceaccount:kube-system:azdisk-trial-controller",
	"system:serviceaccount:azdisk:csi-azuredisk-controller-sa",
}

// front is Azure as pods see it: behind a proxy, under a private CA, and trusting the cluster's tokens.
type front struct {
	cloud      *sim.Cloud
	ca         []byte
	kubeconfig string

	mu        sync.Mutex
	principal sim.Principal
	distrusts atomic.Bool
}

// trust adds or removes the identity's federated credential.
func (f *front) trust(federated bool) {
	f.distrusts.Store(!federated)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.principal.FederatedTokens = nil
	f.cloud.SetPrincipal(f.principal)
	f.cloud.RevokeTokens()
}

func startFront(cloud *sim.Cloud, principal sim.Principal, kubeconfig string) (*front, error) {
	chain, key, err := cert.GenerateSelfSignedCertKey(frontHost, nil, nil)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		return nil, err
	}
	f := &front{cloud: cloud, ca: chain, kubeconfig: kubeconfig, principal: principal}
	cloud.SetPrincipal(principal)
	go func() { log.Fatal(http.Serve(listener, f)) }()
	go func() { log.Fatal(http.ListenAndServe(proxyAddress, tunnelTo(listener.Addr().String()))) }()
	return f, nil
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/token") {
		body, _ := io.ReadAll(r.Body) // The simulator refuses a form that is cut short.
		r.Body = io.NopCloser(bytes.NewReader(body))
		if form, err := url.ParseQuery(string(body)); err == nil && !f.distrusts.Load() && f.isFederated(form.Get("client_assertion")) {
			f.mu.Lock()
			f.principal.FederatedTokens = append(slices.Clone(f.principal.FederatedTokens), form.Get("client_assertion"))
			f.cloud.SetPrincipal(f.principal)
			f.mu.Unlock()
		}
	}
	f.cloud.ServeHTTP(w, r)
}

// isFederated has the API server check a token, as Entra ID would with the cluster's keys.
func (f *front) isFederated(token string) bool {
	review := authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{"api://AzureADTokenExchange"}}}
	review.APIVersion, review.Kind = "authentication.k8s.io/v1", "TokenReview"
	request, _ := json.Marshal(review) // It has no field that could fail.
	ask := exec.Command("kubectl", "--kubeconfig", f.kubeconfig, "create", "--raw", "/apis/authentication.k8s.io/v1/tokenreviews", "--filename=-")
	ask.Stdin = bytes.NewReader(request)
	answer, err := ask.Output()
	return err == nil && json.Unmarshal(answer, &review) == nil && review.Status.Authenticated && slices.Contains(federated, review.Status.User.Username)
}

// tunnelTo is a proxy that knows one host, and refuses the others, the Kubernetes API among them.
func tunnelTo(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != frontHost+":443" {
			http.Error(w, "this proxy leads only to "+frontHost, http.StatusForbidden)
			return
		}
		server, err := net.Dial("tcp", address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		// Either side may hang up at any time.
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
}
