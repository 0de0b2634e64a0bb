package chart

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestBadValuesAreRefusedWithTheirCause(t *testing.T) {
	for values, mention := range map[string]string{
		image:            "name the controller's login",
		workloadIdentity: "image.repository is required",
		image + "workloadIdentity: {clientID: client}":                         "azure.subscriptionID",
		image + "controller: {extraVolumes: [{name: other}]}":                  "name the controller's login",
		least + "cloudConfig: {secretName: azure}":                             "remove one of the two",
		least + "driverName: other.example.com":                                "trial.nodeLabels",
		least + "node: {maxUnavailable: banana}":                               "/node/maxUnavailable",
		least + "recycleBin: {keepDeletedFor: 7}":                              "/recycleBin/keepDeletedFor",
		least + "recycleBin: {keepDeletedFor: 1w}":                             "/recycleBin/keepDeletedFor",
		least + "groupSnapshots: {freezeLimitSeconds: 0}":                      "/groupSnapshots/freezeLimitSeconds",
		least + "groupSnapshots: {enabled: true, freezeLimitSeconds: }":        "freezeLimitSeconds",
		least + "groupSnapshotClasses: {db: {}}":                               "set groupSnapshots.enabled",
		least + "groupSnapshots: {enabled: true}\nsnapshots: {enabled: false}": "needs the snapshotter",
		least + "node: {maxUnavailable: 0}":                                    "/node/maxUnavailable",
		least + "controller: {replica: 3}":                                     "'replica' not allowed",
		least + "controller: {resources: {limit: {memory: 1Gi}}}":              "'limit' not allowed",
		least + "node: {resources: {limits: {memroy: 1Gi}}}":                   "memroy",
		least + "sidecars: {attacher: {resources: {limits: {cpu: x}}}}":        "/sidecars/attacher/resources/limits/cpu",
		least + "securityContext: {runAsUsr: 1}":                               "runAsUsr",
		least + "privateCA: {pem: ca.crt}":                                     "--set-file",
		workloadIdentity + "image: {repository: x, tag: 1.10}":                 "/image/tag",
		workloadIdentity + "image: {repository: x, tag: 1234e56}":              "/image/tag",
		workloadIdentity + "image: {repository: 'x/y:v1'}":                     "/image/repository",
		image + "azure: {extraConfig: {AADClientSecret: hidden}}":              "cloudConfig.secretName",
		least + "linux: {kubelet: /data}":                                      "linux.kubelet: node.kubeletDir",
		least + "controller: {resources: {csiAttacher: {limits: {}}}}":         "sidecars.attacher.resources",
		least + "rbac: {create: false}\nsnapshotMetadata: {enabled: true}":     "snapshotMetadata.tls",
	} {
		if _, err := helm(t, template(chart), values); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("with\n%s\nwant %q, got %v", values, mention, err)
		}
	}
}

func TestEachOfUpstreamsValuesIsRefusedByNameAndIsInTheManual(t *testing.T) {
	var counterparts map[string]string
	check(t, yaml.UnmarshalStrict([]byte(read(t, chart+"/files/upstream-values.yaml")), &counterparts))
	args, paths := template(chart), slices.Collect(maps.Keys(counterparts))
	for _, path := range paths {
		if !slices.ContainsFunc(paths, func(other string) bool { return strings.HasPrefix(other, path+".") }) {
			args = append(args, "--set="+path+"=false")
		}
	}
	_, err := helm(t, args, least)
	manual := strings.ReplaceAll(read(t, "../../docs/reference/chart.md"), "`", "")
	for path, ours := range counterparts {
		if err == nil || !strings.Contains(err.Error(), path+": "+ours) {
			t.Fatalf("%s: %v", path, err)
		}
		if !strings.Contains(manual, "| "+path+" | "+ours+" |") {
			t.Errorf("the manual lacks %s", path)
		}
	}
}

func TestTheFirstReleasesValuesAreAccepted(t *testing.T) {
	all := render(t, read(t, "testdata/release-values.yaml"), image+"snapshotMetadata: {enabled: true}\nworkloadIdentity: {clientID: client}")
	// An upgrade fails if a selector changes.
	all.find(t, "StatefulSet", "azdisk-controller").has(t, `"hostNetwork":true`, "--cloud-config-secret-name=azure-cloud-provider",
		`"selector":{"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/instance":"azdisk","app.kubernetes.io/name":"azdisk"}}`)
	render(t, image+"controller: {extraVolumes: [{name: own}], extraVolumeMounts: [{name: own, mountPath: /etc/kubernetes}]}")
	render(t, least+"driverName: other.example.com\nonlyDiskDriver: true")
}

func TestTheControllerHasNoMoreOfTheHostThanItsLoginNeeds(t *testing.T) {
	for _, login := range []string{workloadIdentity, "cloudConfig: {secretName: azure}"} {
		pod := render(t, image+login).controller(t)
		if pod.HostNetwork || !*pod.SecurityContext.RunAsNonRoot || slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil }) ||
			slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return strings.Contains(t.Key, "control-plane") }) {
			t.Errorf("with %s: %+v", login, pod)
		}
		for _, sidecar := range pod.Containers[1:] {
			if len(sidecar.VolumeMounts) != 1 {
				t.Errorf("%s mounts %v", sidecar.Name, sidecar.VolumeMounts)
			}
		}
	}
	all := render(t, image+"cloudConfig: {hostPath: /etc/kubernetes/azure.json}")
	all.find(t, "StatefulSet", "azdisk-controller").has(t, `"hostPath":{"path":"/etc/kubernetes/azure.json","type":"File"}`, `"runAsUser":0`)
	if pod := all.controller(t); !pod.HostNetwork || len(pod.Containers[0].Ports) > 0 || pod.SecurityContext.RunAsNonRoot != nil {
		t.Errorf("two of these cannot start on one node: %+v", pod)
	}
}

func TestOneValueTurnsTheBinOn(t *testing.T) {
	render(t, least, "recycleBin: {keepDeletedFor: 7d}").find(t, "StatefulSet", "azdisk-controller").has(t, "--keep-deleted-for=7d")
}

func TestOneValueTurnsGroupsOnAndTheirClassesWaitForTheCRDs(t *testing.T) {
	const values = "groupSnapshots: {enabled: true}\ngroupSnapshotClasses: {db: {default: true, parameters: {spanNodes: true}}}\nhealthCheckSeconds: 0"
	out, err := helm(t, template(chart, "--api-versions=groupsnapshot.storage.k8s.io/v1"), least, values)
	check(t, err)
	all := parse(t, out)
	all.find(t, "StatefulSet", "azdisk-controller").has(t, "--enable-group-snapshots", "CSIVolumeGroupSnapshot=true", "--resync-period=1m")
	all.find(t, "DaemonSet", "azdisk-node").has(t, "--enable-group-snapshots", "--freeze-limit=10s", "--thaw-guard")
	all.find(t, "ClusterRole", "azdisk-node").has(t, `"resources":["csinodes"],"verbs":["list","watch","patch"]`)
	all.find(t, "VolumeGroupSnapshotClass", "db").has(t, `"spanNodes":"true"`, "groupsnapshot.storage.kubernetes.io/is-default-class")

	out, err = helm(t, []string{"install", "azdisk", chart, "--dry-run=client"}, least, values)
	if check(t, err); strings.Contains(out, "kind: VolumeGroupSnapshotClass") || !strings.Contains(out, "Group snapshots are OFF") {
		t.Errorf("without the CRDs, the chart makes a class or says nothing:\n%s", out[max(0, len(out)-600):])
	}
}

func TestOneValueSendsEveryImageToAMirror(t *testing.T) {
	all := render(t, everything, "global: {imageRegistry: 'mirror.example.com:5000/k8s', imagePullSecrets: [one, {name: two}]}\nimagePullSecrets: [{name: two}]")
	inMirror := render(t, least, "global: {imageRegistry: mirror.example.com/k8s}\nimage: {repository: mirror.example.com/k8s/azdisk-csi}")
	if got := inMirror.controller(t).Containers[0].Image; got != "mirror.example.com/k8s/azdisk-csi:dev" {
		t.Errorf("an image that is in the mirror already becomes %s", got)
	}
	for _, c := range all.containers() {
		if !regexp.MustCompile(`^mirror\.example\.com:5000/k8s/(azdisk-csi|sig-storage/[\w-]+):[\w.]+$`).MatchString(c.Image) {
			t.Errorf("%s has the image %s", c.Name, c.Image)
		}
	}
	for _, pod := range all.pods() {
		if !slices.Equal(pod.Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "one"}, {Name: "two"}}) {
			t.Errorf("the pull secrets are %v", pod.Spec.ImagePullSecrets)
		}
	}
}

func TestAnImageIsNamedByAnyTagOrADigest(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0", 64)
	for values, want := range map[string]string{
		"tag: 1234567": ":1234567", "tag: '0123456'": ":0123456", "digest: '" + digest + "'": "@" + digest, "tag: v1, digest: '" + digest + "'": ":v1@" + digest,
	} {
		if got := render(t, least, "image: {"+values+"}").controller(t).Containers[0].Image; got != "registry.example.com/azdisk-csi"+want {
			t.Errorf("%s gives %s", values, got)
		}
	}
	out, err := helm(t, template(chart, "--set=image.tag=1234567"), least)
	if err != nil || !strings.Contains(out, `azdisk-csi:1234567"`) {
		t.Errorf("a tag of digits from --set: %v", err)
	}
}

func TestTheSidecarsAreTheVersionsThatTheTestClusterRuns(t *testing.T) {
	modules := read(t, "../../tools/sidecars/go.mod")
	for _, sidecar := range render(t, least).controller(t).Containers[1:] {
		_, version, _ := strings.Cut(sidecar.Image, ":")
		if !regexp.MustCompile(`external-` + sidecar.Name + `/v\d+ ` + version + ` `).MatchString(modules) {
			t.Errorf("%s is not what tools/sidecars builds", sidecar.Image)
		}
	}
}

func TestWhatIsSetForAllReachesAll(t *testing.T) {
	all := render(t, everything, `
nameOverride: disks
fullnameOverride: block
commonLabels: {team: storage, app.kubernetes.io/component: mine}
commonAnnotations: {owner: "42"}
proxy: {httpsProxy: "http://proxy:3128", noProxy: .internal}
env: [{name: TZ, value: UTC}]
node: {extraEnv: [{name: TZ, value: UTC}]}
securityContext: {runAsGroup: 7}
`)
	for _, o := range all {
		if o.Labels["team"] != "storage" || o.Annotations["owner"] != "42" || o.Labels["app.kubernetes.io/name"] != "disks" ||
			o.Labels["helm.sh/chart"] == "" || o.Labels["app.kubernetes.io/component"] == "mine" || strings.HasPrefix(o.Name, "azdisk") {
			t.Errorf("%s %s has %v and %v", o.Kind, o.Name, o.Labels, o.Annotations)
		}
	}
	for _, pod := range all.pods() {
		if pod.Labels["team"] != "storage" || pod.Annotations["owner"] != "42" {
			t.Errorf("a pod has %v and %v", pod.Labels, pod.Annotations)
		}
	}
	for _, c := range all.containers() {
		env := map[string]string{}
		for _, variable := range c.Env {
			env[variable.Name] += variable.Value
		}
		if env["TZ"] != "UTC" || env["HTTPS_PROXY"] != "http://proxy:3128" || env["NO_PROXY"] != "$(KUBERNETES_SERVICE_HOST),.internal" {
			t.Errorf("%s has %v", c.Name, env)
		}
		if c.SecurityContext.Privileged == nil && c.SecurityContext.RunAsGroup == nil {
			t.Errorf("%s has %v", c.Name, c.SecurityContext)
		}
	}
}

func TestEachPartTakesItsSettings(t *testing.T) {
	all := render(t, everything, `
controller:
  annotations: {a: b}
  serviceAccount: {annotations: {c: d}}
  updateStrategy: {type: OnDelete}
  podDisruptionBudget: {minAvailable: 50%}
  podSecurityContext: {runAsUser: null, fsGroup: 9}
  securityContext: {readOnlyRootFilesystem: false}
  topologySpreadConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: ScheduleAnyway}]
node: {namespaceOverride: privileged, updateStrategy: {type: OnDelete}, serviceAccount: {name: mine}}
sidecars: {attacher: {extraEnv: [{name: GOGC, value: "50"}], securityContext: {runAsUser: 5}}}
monitoring: {labels: {release: prometheus}, serviceMonitor: {interval: 15s, relabelings: [{action: drop}], tokenSecret: scraper}}
rbac: {classSecrets: [{namespace: "", name: everywhere}]}
storageClasses:
  fast:
    labels: {tier: gold}
    allowedTopologies: [{matchLabelExpressions: [{key: zone, values: ["1"]}]}]
    parameters: {csi.storage.k8s.io/provisioner-secret-name: key, csi.storage.k8s.io/provisioner-secret-namespace: vault}
`)
	all.find(t, "StatefulSet", "azdisk-controller").has(t, `"a":"b"`, `"updateStrategy":{"type":"OnDelete"}`, `"readOnlyRootFilesystem":false`, `"GOGC"`, `"runAsUser":5`,
		`"securityContext":{"fsGroup":9,"runAsGroup":65532,"runAsNonRoot":true,"seccompProfile"`, `"app.kubernetes.io/name":"azdisk"}},"maxSkew":2,"topologyKey":"rack"`, "/etc/azdisk/ca")
	all.find(t, "ServiceAccount", "csi-azuredisk-controller-sa").has(t, `"c":"d"`)
	all.find(t, "PodDisruptionBudget", "azdisk-controller").has(t, `"spec":{"minAvailable":"50%"`)
	all.find(t, "DaemonSet", "azdisk-node").has(t, `"namespace":"privileged"`, `"updateStrategy":{"type":"OnDelete"}`, `"serviceAccountName":"mine"`)
	all.find(t, "ClusterRoleBinding", "azdisk-node").has(t, `"name":"mine","namespace":"privileged"`)
	all.find(t, "ValidatingAdmissionPolicy", "azdisk-own-nodes").has(t, "system:serviceaccount:privileged:mine")
	all.find(t, "ServiceMonitor", "azdisk-metrics").has(t, `"release":"prometheus"`, `"interval":"15s"`, `"action":"drop"`, `"name":"scraper"`, `["storage","privileged"]`)
	all.find(t, "StorageClass", "fast").has(t, `"tier":"gold"`, `"key":"zone"`, `is-default-class":"true"`)
	all.find(t, "Role", "azdisk-class-secrets").has(t, `"namespace":"vault"`, `"resourceNames":["key"]`)
	all.find(t, "ClusterRole", "azdisk-class-secrets").has(t, `"resourceNames":["everywhere"]`)

	for _, o := range render(t, least+"rbac: {create: false}\ncontroller: {serviceAccount: {create: false}, podDisruptionBudget: {enabled: false}}\n"+
		"node: {serviceAccount: {create: false}, admissionPolicy: false}") {
		if regexp.MustCompile("Role|Account|Budget|Policy").MatchString(o.Kind) {
			t.Errorf("%s %s was made all the same", o.Kind, o.Name)
		}
	}
}

func TestATrialSharesNothingWithTheUsualInstall(t *testing.T) {
	const onHost = "controller: {hostNetwork: true}\nfullnameOverride: azdisk\nnode: {serviceAccount: {name: mine}}"
	out, err := helm(t, []string{"template", "azdisk-trial", chart, "--namespace=storage", "--set=trial.nodeLabels.pool=trial"}, everything, onHost)
	check(t, err)
	trial, usual := parse(t, out), render(t, everything, onHost)
	hostPort := regexp.MustCompile(`\b29\d{3}\b`)
	for _, ours := range trial {
		for _, theirs := range usual {
			if ours.Kind == theirs.Kind && ours.Name == theirs.Name {
				t.Errorf("both have %s %s", ours.Kind, ours.Name)
			}
			for _, port := range hostPort.FindAllString(ours.text, -1) {
				if strings.Contains(theirs.text, ":"+port) {
					t.Fatalf("%s and %s both use port %s", ours.Name, theirs.Name, port)
				}
			}
		}
		if strings.Contains(ours.text, "is-default-class") || regexp.MustCompile(`["=/]disk\.csi\.azure\.com`).MatchString(ours.text) {
			t.Errorf("the trial has %s", ours.text)
		}
	}
	trial.find(t, "StorageClass", "azdisk-trial").has(t, `"provisioner":"trial.disk.csi.azure.com"`)
	trial.find(t, "DaemonSet", "azdisk-trial-node").has(t, `"pool":"trial"`)
	trial.find(t, "ValidatingAdmissionPolicyBinding", "azdisk-trial-pool").has(t, `"pool":"trial"`)
}

func TestTheFolderRendersAloneAndAsASubchartAndTheSameTwice(t *testing.T) {
	parent := t.TempDir()
	alone := filepath.Join(parent, "charts", "azdisk")
	check(t, os.CopyFS(alone, os.DirFS(chart)))
	_, err := helm(t, []string{"lint", "--strict", "--quiet", alone}, everything)
	check(t, err)
	first, err := helm(t, template(alone), everything)
	check(t, err)
	if second, err := helm(t, template(alone), everything); err != nil || first != second {
		t.Errorf("a second rendering differs (%v)", err)
	}
	parse(t, first).find(t, "PrometheusRule", "azdisk-alerts").has(t, `"alert":`)

	check(t, os.WriteFile(filepath.Join(parent, "Chart.yaml"), []byte(
		"{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [{name: azdisk, version: 0.0.0, condition: azdisk.enabled}]}"), 0o600))
	nested := "global: {imageRegistry: mirror.example.com, unrelated: true}\nazdisk:\n  enabled: true\n  " + strings.ReplaceAll(everything, "\n", "\n  ")
	out, err := helm(t, template(parent), nested)
	check(t, err)
	if all := parse(t, out); len(all) != len(parse(t, first)) || all.controller(t).Containers[0].Image != "mirror.example.com/azdisk-csi:dev" {
		t.Errorf("as a subchart it renders:\n%s", out)
	}
}

func TestAnEmptyKeyIsHarmlessOrRefusedByName(t *testing.T) {
	var defaults map[string]any
	check(t, yaml.Unmarshal([]byte(read(t, chart+"/values.yaml")), &defaults))
	const base = "cloudConfig: {secretName: azure}\n" + image
	clean, err := helm(t, template(chart), base)
	check(t, err)
	// These have defaults that can be done without, or are what the base sets.
	removable := regexp.MustCompile(`(resources|affinity|tolerations|SpreadConstraints|priorityClassName|^image.repository|^cloudConfig.secretName)$`)
	var visit func(path []string, value any)
	visit = func(path []string, value any) {
		name := strings.Join(path, ".")
		out, err := helm(t, template(chart), base, strings.Join(path, ": {")+": "+strings.Repeat("}", len(path)-1))
		switch {
		case err != nil && (!strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "evaluating")):
			t.Errorf("an empty %s: %v", name, err)
		case err == nil && out != clean && !removable.MatchString(name):
			t.Errorf("an empty %s changes what is installed", name)
		}
		if section, ok := value.(map[string]any); ok && !removable.MatchString(name) && !strings.HasSuffix(name, "ecurityContext") {
			for key, inner := range section {
				visit(append(slices.Clone(path), key), inner)
			}
		}
	}
	for key, value := range defaults {
		visit([]string{key}, value)
	}
}
