// Package chart checks what the chart renders, with a real Helm and no cluster.
package chart

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

var helmProgram = flag.String("helm", "", "the helm program; `make check-deploy` sets it")

const (
	chart = "../../deploy/chart"

	image            = "image: {repository: registry.example.com/azdisk-csi}\n"
	workloadIdentity = "workloadIdentity: {clientID: client, tenantID: tenant}\nazure: {subscriptionID: sub, resourceGroup: nodes, location: eastus2}\n"
	least            = image + workloadIdentity
	// everything has the chart render each of its objects.
	everything = least + `
snapshotMetadata: {enabled: true}
failover: {enabled: true}
groupSnapshots: {enabled: true}
monitoring: {prometheusOperator: true, dashboard: true}
privateCA: {pem: "-----BEGIN CERTIFICATE-----"}
storageClasses: {fast: {default: true}}
snapshotClasses: {daily: {default: true}}
`
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	check(t, err)
	return string(content)
}

// helm runs with a values file for each text, and takes a warning for an error.
func helm(t *testing.T, args []string, values ...string) (string, error) {
	t.Helper()
	if *helmProgram == "" {
		t.Skip("`make check-deploy` runs this")
	}
	dir := t.TempDir()
	for i, text := range values {
		file := filepath.Join(dir, fmt.Sprint(i, ".yaml"))
		check(t, os.WriteFile(file, []byte(text), 0o600))
		args = append(args, "--values", file)
	}
	var stderr bytes.Buffer
	command := exec.Command(*helmProgram, args...)
	command.Env, command.Stderr = []string{"HOME=" + dir, "KUBECONFIG=" + os.DevNull}, &stderr
	out, err := command.Output()
	if err != nil || stderr.Len() > 0 {
		return "", fmt.Errorf("helm: %s%s", out, &stderr)
	}
	return string(out), nil
}

func template(path string, more ...string) []string {
	return append([]string{"template", "azdisk", path, "--namespace=storage"}, more...)
}

type object struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ Template *corev1.PodTemplateSpec }
	// text is the whole of it, as compact JSON.
	text string
}

type objects []object

func render(t *testing.T, values ...string) objects {
	t.Helper()
	out, err := helm(t, template(chart), values...)
	check(t, err)
	return parse(t, out)
}

func parse(t *testing.T, manifests string) (all objects) {
	t.Helper()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		// Strict, so that a key given twice is an error.
		text, err := yaml.YAMLToJSONStrict([]byte(document))
		check(t, err)
		o := object{text: string(text)}
		if check(t, json.Unmarshal(text, &o)); o.Kind != "" {
			all = append(all, o)
		}
	}
	return all
}

func (all objects) find(t *testing.T, kind, name string) object {
	t.Helper()
	for _, o := range all {
		if o.Kind == kind && o.Name == name {
			return o
		}
	}
	t.Fatalf("there is no %s %s", kind, name)
	return object{}
}

func (all objects) controller(t *testing.T) corev1.PodSpec {
	return all.find(t, "StatefulSet", "azdisk-controller").Spec.Template.Spec
}

func (all objects) pods() (pods []*corev1.PodTemplateSpec) {
	for _, o := range all {
		if o.Spec.Template != nil {
			pods = append(pods, o.Spec.Template)
		}
	}
	return pods
}

func (all objects) containers() (containers []corev1.Container) {
	for _, pod := range all.pods() {
		containers = append(append(containers, pod.Spec.InitContainers...), pod.Spec.Containers...)
	}
	return containers
}

func (o object) has(t *testing.T, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(o.text, fragment) {
			t.Errorf("%s %s lacks %s:\n%s", o.Kind, o.Name, fragment, o.text)
		}
	}
}
