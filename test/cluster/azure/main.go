// Command azure is the test cluster's Azure: the simulator with three VMs and one role,
// a proxy through which pods reach it, and a port through which tests see the truth and act as an outsider.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	controlAddress = "127.0.0.1:8080"
	apiAddress     = "127.0.0.1:8443"
	// Node N has its instance metadata at this port plus N.
	metadataPort = 8090
	zone         = "1"
)

// In the first zone, one VM of each family of APIs, and one on each bus.
var machines = []sim.NodeSpec{
	{Kind: sim.Uniform, Pool: "pool", Size: "Standard_D8s_v3", Zone: zone},
	{Kind: sim.Standalone, Name: "solo", Size: "Standard_D8ds_v6", Zone: zone},
	{Kind: sim.Flexible, Pool: "far", Size: "Standard_D8s_v3", Zone: "2"},
}

func main() {
	dir := flag.String("dir", ".", "where to put azure.json, ca.pem, nodes.json, the chart's values for each login, and the disks")
	podProxy := flag.String("pod-proxy", "", "the proxy's URL, as pods reach it")
	role := flag.String("role", "", "a role definition; without one, everything is allowed")
	throttle := flag.Bool("throttle", true, "enforce Azure's request budgets")
	flag.Parse()
	front, err := start(*dir, *role, *podProxy)
	if err == nil {
		front.cloud.SetThrottling(*throttle)
		err = http.ListenAndServe(controlAddress, control(front.cloud, front))
	}
	log.Fatal(err)
}

func start(dir, roleFile, podProxy string) (*front, error) {
	cloud := sim.New(sim.Options{Timing: sim.TypicalTiming(), DataDir: dir})
	var role struct{ Actions, NotActions []string }
	if roleFile != "" {
		content, err := os.ReadFile(roleFile)
		if err == nil {
			err = json.Unmarshal(content, &role)
		}
		if err != nil {
			return nil, fmt.Errorf("read the role %s: %w", roleFile, err)
		}
		// Nil would allow everything.
		role.Actions = append([]string{}, role.Actions...)
		cloud.SetRole(role.Actions, role.NotActions)
	}
	for i, spec := range machines {
		spec.UltraSSD, spec.UdevLinks = true, true
		node, err := cloud.AddNode(spec)
		if err != nil {
			return nil, err
		}
		if _, err := cloud.ListenMetadata(node.ID, fmt.Sprint("127.0.0.1:", metadataPort+i+1)); err != nil {
			return nil, err
		}
	}
	server, err := cloud.Listen(apiAddress)
	if err != nil {
		return nil, err
	}
	if _, err := server.WriteConfig(dir, nil); err != nil {
		return nil, err
	}
	front, err := startFront(cloud, sim.Principal{ClientID: workloadClientID, Actions: role.Actions, NotActions: role.NotActions}, filepath.Join(filepath.Dir(dir), "kubeconfig"))
	if err != nil {
		return nil, err
	}
	ca := slices.Concat(front.ca, server.CA)
	if err := os.WriteFile(filepath.Join(dir, "ca.pem"), ca, 0o644); err != nil {
		return nil, err
	}
	for name, values := range logins(string(ca), podProxy) {
		if err := writeJSON(filepath.Join(dir, "login-"+name+".json"), values); err != nil {
			return nil, err
		}
	}
	return front, writeJSON(filepath.Join(dir, "nodes.json"), cloud.Nodes())
}

type object = map[string]any

// logins returns the chart's values for each way of signing in. Only workload identity works from the pods' network.
func logins(ca, podProxy string) map[string]object {
	privateCA := object{"pem": ca}
	return map[string]object{
		"workload": {
			"workloadIdentity": object{"clientID": workloadClientID, "tenantID": sim.Tenant},
			"azure": object{
				"subscriptionID": sim.Subscription, "resourceGroup": sim.Group, "location": sim.Location,
				"extraConfig": object{"resourceManagerEndpoint": "https://" + frontHost + "/"},
			},
			"proxy": object{"httpsProxy": podProxy}, "privateCA": privateCA,
		},
		"host":   {"cloudConfig": object{"hostPath": "/etc/kubernetes/azure.json"}, "privateCA": privateCA},
		"secret": {"cloudConfig": object{"secretName": "azure-cloud-provider"}, "controller": object{"hostNetwork": true}, "privateCA": privateCA},
	}
}

func writeJSON(file string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o644)
}

func control(cloud *sim.Cloud, front *front) http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, do func(*http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			reply, err := do(r)
			if err == nil {
				err = json.NewEncoder(w).Encode(reply)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
		})
	}
	handle("GET /nodes", func(*http.Request) (any, error) { return cloud.Nodes(), nil })
	handle("GET /disks", func(*http.Request) (any, error) { return cloud.Disks(), nil })
	handle("GET /snapshots", func(*http.Request) (any, error) { return cloud.Snapshots(), nil })
	handle("GET /forbidden", func(*http.Request) (any, error) {
		return slices.DeleteFunc(cloud.Calls(), func(c sim.Call) bool { return c.Status != http.StatusForbidden }), nil
	})
	handle("PUT /disks/{name}", func(r *http.Request) (any, error) {
		return cloud.AddDisk(sim.DiskSpec{Name: r.PathValue("name"), Zone: zone})
	})
	handle("DELETE /disks/{name}", func(r *http.Request) (any, error) {
		return nil, cloud.RemoveDisk(sim.DiskID(r.PathValue("name")))
	})
	handle("PATCH /disks/{name}", func(r *http.Request) (any, error) {
		gib, err := strconv.Atoi(r.FormValue("gib"))
		if err == nil {
			err = cloud.ResizeDisk(sim.DiskID(r.PathValue("name")), gib)
		}
		return nil, err
	})
	handle("DELETE /snapshots", func(r *http.Request) (any, error) { return nil, cloud.RemoveSnapshot(r.FormValue("id")) })
	handle("POST /trust", func(r *http.Request) (any, error) {
		front.trust(r.FormValue("federated") == "true")
		return nil, nil
	})
	handle("POST /disks/{name}/attach", func(r *http.Request) (any, error) {
		lun, err := strconv.Atoi(cmp.Or(r.FormValue("lun"), "-1"))
		if err == nil {
			err = cloud.Attach(r.FormValue("vm"), sim.DiskID(r.PathValue("name")), lun)
		}
		return nil, err
	})
	handle("POST /disks/{name}/detach", func(r *http.Request) (any, error) {
		return nil, cloud.Detach(r.FormValue("vm"), sim.DiskID(r.PathValue("name")))
	})
	handle("POST /power", func(r *http.Request) (any, error) {
		return nil, cloud.SetPower(r.FormValue("vm"), sim.Power(r.FormValue("state")))
	})
	handle("POST /slow-next-vm-write", func(r *http.Request) (any, error) {
		takes, err := time.ParseDuration(r.FormValue("takes"))
		if err == nil {
			cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 1, Effect: sim.Slow{Takes: takes}})
		}
		return nil, err
	})
	handle("POST /throttle-metadata", func(*http.Request) (any, error) {
		cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.Metadata}, Effect: sim.Refuse{Status: http.StatusTooManyRequests}})
		return nil, nil
	})
	handle("PUT /quotas/{name}", func(r *http.Request) (any, error) {
		limit, err := strconv.Atoi(r.FormValue("limit"))
		return nil, cmp.Or(err, cloud.SetQuota(r.PathValue("name"), limit))
	})
	handle("POST /disks/{name}/deny", func(r *http.Request) (any, error) {
		cloud.Inject(sim.Fault{Disk: r.PathValue("name"), Kinds: sim.VMWrites, Effect: sim.Refuse{
			Status: http.StatusForbidden, Code: "RequestDisallowedByPolicy", Message: r.FormValue("message"),
		}})
		return nil, nil
	})
	handle("DELETE /faults", func(*http.Request) (any, error) {
		cloud.ClearFaults()
		return nil, nil
	})
	return mux
}
