//go:build e2e

package cluster

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

func nodePluginIsConfined(t *testing.T) {
	sys, own, other := system(t), vms(t)[0].ComputerName, vms(t)[1].ComputerName
	token := sys.kubectl("create", "token", "azdisk-node", "--bound-object-kind=Pod", "--bound-object-name="+strings.TrimPrefix(pluginOn(t, own), "pod/"))
	event := func(host, kind, name string) []string {
		return []string{fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: test, namespace: default}, source: {host: %s},
  involvedObject: {kind: %s, name: %s}}`, host, kind, name), "create", "--filename=-"}
	}
	patch := func(node, patch string) []string {
		return []string{"", "patch", "node", node, "--type=merge", "--patch=" + patch}
	}
	annotate := func(node, key string) []string {
		return []string{"", "patch", "csinode", node, "--type=merge", `--patch={"metadata":{"annotations":{"` + key + `":"{}"}}}`}
	}
	const startupTaint = "disk.csi.azure.com/agent-not-ready"
	for name, c := range map[string]struct {
		inputAndArgs []string
		refusal      string
	}{
		"its own Node, unchanged":    {patch(own, `{}`), ""},
		"another Node":               {patch(other, `{"spec":{"taints":[]}}`), "only its own Node"},
		"a label":                    {patch(own, `{"metadata":{"labels":{"secrets":"here"}}}`), "only remove its startup taint"},
		"a cordon":                   {patch(own, `{"spec":{"unschedulable":true}}`), "only remove its startup taint"},
		"a new taint":                {patch(own, `{"spec":{"taints":[{"key":"`+startupTaint+`","effect":"NoExecute"}]}}`), "only remove its startup taint"},
		"its own report":             {annotate(own, "disk.csi.azure.com/report"), ""},
		"another's report":           {annotate(other, "disk.csi.azure.com/report"), "only its own report"},
		"its own answer":             {annotate(own, "disk.csi.azure.com/freeze-answer"), ""},
		"another's answer":           {annotate(other, "disk.csi.azure.com/freeze-answer"), "only its own report"},
		"a request to freeze":        {annotate(own, "disk.csi.azure.com/freeze-request"), "only its own report"},
		"another annotation":         {annotate(own, "example.com/any"), "only its own report"},
		"an event about itself":      {event(own, "Node", own), ""},
		"an event about another":     {event(own, "Node", other), "only events from its own node"},
		"an event in another's name": {event(other, "PersistentVolume", "any"), "only events from its own node"},
	} {
		_, err := try(c.inputAndArgs[0], append([]string{"kubectl", "--token", token, "--dry-run=server"}, c.inputAndArgs[1:]...)...)
		if (err == nil) != (c.refusal == "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: want %q, got %v", name, c.refusal, strings.ReplaceAll(fmt.Sprint(err), token, "TOKEN"))
		}
	}
}

// defineKind stands in for a definition that another project supplies. It takes any content.
func (s space) defineKind(group, version, kind, scope string) {
	plural := strings.ToLower(kind) + "s"
	s.applyText(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: %[1]s.%[2]s, annotations: {api-approved.kubernetes.io: unapproved}},
  spec: {group: %[2]s, scope: %[5]s, names: {kind: %[4]s, plural: %[1]s},
    versions: [{name: %[3]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		plural, group, version, kind, scope))
	s.kubectl("wait", "--for=condition=Established", "crd/"+plural+"."+group)
}

// installsAsAPlatformWould renders the chart with no cluster, as a GitOps tool does, and applies that.
func installsAsAPlatformWould(t *testing.T) {
	s, own := newSpace(t), space{t, "azdisk"}
	s.applyText(`{apiVersion: v1, kind: Namespace, metadata: {name: azdisk, labels: {pod-security.kubernetes.io/enforce: restricted}}}`)
	s.defineKind("monitoring.coreos.com", "v1", "ServiceMonitor", "Namespaced")
	s.defineKind("monitoring.coreos.com", "v1", "PrometheusRule", "Namespaced")
	s.defineKind("cbt.storage.k8s.io", "v1beta1", "SnapshotMetadataService", "Cluster")
	manifests := run(t, "helm", "template", "azdisk", chart, "--namespace=azdisk", "--values=lab/values.yaml", "--values="+inLab("azure/login-workload.json"),
		"--set=node.namespaceOverride=kube-system,monitoring.prometheusOperator=true,snapshotMetadata.enabled=true")
	kubectl := func(args ...string) {
		if _, err := try(manifests, append([]string{"kubectl", "--filename=-"}, args...)...); err != nil {
			t.Fatal(err)
		}
	}
	kubectl("apply", "--server-side")
	startJournal(s)

	// As the ServiceMonitor would.
	secret := own.get("servicemonitor/azdisk-metrics", "{.spec.endpoints[0].authorization.credentials.name}")
	token, _ := base64.StdEncoding.DecodeString(own.get("secret/"+secret, "{.data.token}"))
	await(t, "a scrape has the claim", true, func() (found bool) {
		targets := run(t, "kubectl", "get", "endpointslices", "--all-namespaces", "--selector=app.kubernetes.io/component=metrics", "--output=go-template="+
			`{{range .items}}{{$p := index .ports 0}}{{if eq $p.name "https"}}{{range .endpoints}}{{.nodeName}} https://{{index .addresses 0}}:{{$p.port}}{{"\n"}}{{end}}{{end}}{{end}}`)
		answered := 0
		for target := range strings.Lines(targets) {
			node, url, _ := strings.Cut(strings.TrimSpace(target), " ")
			if status, body := scrape(t, node, url, string(token)); status == "200" {
				answered, found = answered+1, found || strings.Contains(body, s.name)
			}
		}
		return found && answered == 2+len(vms(t))
	})

	// The lab has no image of that service's sidecar, but the plugin beside it runs.
	const service = "snapshotmetadataservice/disk.csi.azure.com"
	s.await(service, "{.spec.address}", "azdisk-snapshot-metadata.azdisk.svc:443")
	announced, _ := base64.StdEncoding.DecodeString(s.get(service, "{.spec.caCert}"))
	served := own.kubectl("exec", "deployment/azdisk-snapshot-metadata", "--", "cat", "/tls/tls.crt")
	if !x509.NewCertPool().AppendCertsFromPEM(announced) || strings.TrimSpace(string(announced)) != served {
		t.Errorf("it announces %s and serves %s", announced, served)
	}
	kubectl("diff", "--server-side")
	s.kubectl("delete", "statefulset/journal", "pvc/"+journalClaim)
	awaitNoVolumes(t)
	kubectl("delete", "--ignore-not-found") // A token goes with its account.
	s.await(service, "{.metadata.name}", "")
}
