package preflight

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// controller is nil unless azdisk's own is installed, and can be seen.
func (r *run) controller() *facts.Plugin {
	if i := slices.IndexFunc(r.Plugins, func(p facts.Plugin) bool { return p.Controller && !p.Upstream }); i >= 0 {
		return &r.Plugins[i]
	}
	return nil
}

// checkIdentity says who else can act in Azure as the controller.
func (r *run) checkIdentity() {
	const harm = "and so export or delete every disk that its role covers"
	given, installed := r.Cloud.Credentials, r.controller()
	clientID, workload, where := given.ClientID, given.UseWorkloadIdentity, "the service account that it is federated with"
	if installed != nil && installed.ClientID != "" && (r.Cloud.Origin == "" || strings.EqualFold(clientID, installed.ClientID)) {
		clientID, workload, where = installed.ClientID, true, "service account "+facts.Key(installed.Namespace, installed.Account)
	}
	isKubelets := slices.ContainsFunc(r.Facts.Nodes.All(), func(n *facts.Node) bool { return clientID != "" && strings.EqualFold(n.KubeletIdentity, clientID) })
	switch {
	case workload && isKubelets:
		r.add("identity", Fail, "%s is the kubelet's identity, so any pod that reaches instance metadata can use it, %s; create one for the controller alone", clientID, harm)
	case workload:
		r.add("identity", Pass, "workload identity %s can be used by whoever may create or enter pods of %s, or make its tokens; assign it to no VM", clientID, where)
	case given.UseManagedIdentity:
		r.add("identity", Note, "any pod that reaches instance metadata on a VM with this managed identity can use it, %s; prefer workload identity", harm)
	case r.Cloud.Origin != "":
		r.add("identity", Note, "whoever can read %s or a copy of it can use this service principal, %s; upstream's chart lets every node read every Secret", r.Cloud.Origin, harm)
	case installed != nil && installed.HostConfig:
		r.add("identity", Note, "the controller signs in with the node's azure.json, so root on a node can do the same, as can any pod if it names a managed identity")
	default:
		r.add("identity", Note, "not checked: who else can use the controller's identity; give --cloud-config or --cloud-config-secret")
	}
}

// sidecarSecret matches the parameters whose Secrets the controller's sidecars read. The kubelet reads those of nodes.
var sidecarSecret = regexp.MustCompile(`^(csi\.storage\.k8s\.io/(?:provisioner|controller-\w+|snapshotter(?:-list)?)-secret-name|csiProvisionerSecretName|csiControllerPublishSecretName)$`)

// namedSecrets maps the Key of each such Secret to something that names it. A template stands as an empty namespace or name.
func (r *run) namedSecrets() map[string]string {
	literal := func(text string) string {
		if strings.Contains(text, "${") {
			return ""
		}
		return text
	}
	named := map[string]string{}
	for _, volume := range r.Volumes.All() {
		for _, secret := range volume.Secrets {
			if volume.Ours {
				named[secret] = "volume " + volume.Name
			}
		}
	}
	for _, class := range slices.Concat(r.Classes.All(), r.SnapshotClasses.All()) {
		for key, name := range class.Parameters {
			if class.Ours && sidecarSecret.MatchString(key) {
				named[facts.Key(literal(class.Parameters[key+"space"]), literal(name))] = "class " + class.Name
			}
		}
	}
	return named
}

// checkSecrets finds Secrets that upstream's chart lets the sidecars read, and ours only if told. The driver itself never uses them.
func (r *run) checkSecrets(ctx context.Context) {
	named, installed := r.namedSecrets(), r.controller()
	for _, key := range slices.Sorted(maps.Keys(named)) {
		namespace, name, _ := strings.Cut(key, "/")
		const advice = "add {namespace: %q, name: %q} to the chart's rbac.classSecrets"
		if installed == nil {
			r.add("secrets", Note, "%s names a Secret; "+advice, named[key], namespace, name)
			continue
		}
		switch allowed, err := r.API.MayReadSecret(ctx, installed.Namespace, installed.Account, namespace, name); {
		case err != nil:
			r.add("secrets", Unknown, "whether the controller may read the Secret of %s: %v", named[key], err)
		case !allowed:
			r.add("secrets", Fail, "%s names a Secret that the controller may not read; "+advice, named[key], namespace, name)
		}
	}
}
