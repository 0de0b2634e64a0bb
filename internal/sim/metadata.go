package sim

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Instance metadata is documented, unless a comment says otherwise. Faults of
// the kind Metadata make it lag (Stale), keep silent about disks (HideDisks),
// fail (Refuse) or be off (Drop).

// ListenMetadata serves one node's instance metadata over plain HTTP on a loopback address.
func (c *Cloud) ListenMetadata(nodeID, address string) (*Server, error) {
	listener, err := listenOnLoopback(address)
	if err != nil {
		return nil, err
	}
	return startServer("http", listener, c.FromNode(nodeID)), nil
}

// NodeNetwork is the network as one node sees it, in memory. It follows the
// node through a replacement.
type NodeNetwork struct {
	cloud  *Cloud
	nodeID string
}

// FromNode returns the network of the node with this resource ID.
func (c *Cloud) FromNode(nodeID string) NodeNetwork { return NodeNetwork{c, nodeID} }

// RoundTrip sends plain HTTP, whatever its host, to the node's instance metadata, and HTTPS to the Cloud.
func (n NodeNetwork) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "http" {
		return n.cloud.RoundTrip(req)
	}
	if req.Body != nil {
		defer req.Body.Close()
	}
	return n.cloud.exchange(req, n.parse)
}

// ServeHTTP serves the node's instance metadata.
func (n NodeNetwork) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	n.cloud.serve(w, req, n.parse)
}

func (n NodeNetwork) parse(r *request) {
	r.kind, r.resource, r.local, r.handle = Metadata, n.nodeID, true, (*Cloud).metadata
	if r.path == "/metadata/identity/oauth2/token" {
		r.kind = IdentityToken
	}
}

func metadataError(status int, message string) reply {
	return reply{status: status, header: http.Header{}, body: object{"error": message}}
}

func (c *Cloud) metadata(r *request) (reply, error) {
	v := c.vms.get(r.resource)
	rate := map[CallKind]int{Metadata: 5, IdentityToken: 20}[r.kind]
	limit := policy{name: string(r.kind), size: rate, refill: rate, period: time.Second}
	below, isInstance := strings.CutPrefix(r.path+"/", "/metadata/instance/")
	switch {
	case v == nil:
		return LoseReply{}.reply(), nil
	case r.method != http.MethodGet:
		return metadataError(http.StatusMethodNotAllowed, "Method not allowed"), nil
	case r.header.Get("Metadata") != "true" || r.header.Get("X-Forwarded-For") != "":
		return metadataError(http.StatusBadRequest, "Bad request. Required metadata header not specified"), nil
	case !apiVersionShape.MatchString(r.query.Get("api-version")):
		return metadataError(http.StatusBadRequest, "Bad request. api-version is invalid or was not specified in the request"), nil
	case !c.opts.NoThrottling && spend([]*bucket{c.bucket(limit, v.id)}, 1) != nil:
		return metadataError(http.StatusTooManyRequests, "Too many requests"), nil
	case r.kind == IdentityToken:
		return c.identityToken(r), nil
	case !isInstance:
		return metadataError(http.StatusNotFound, "Not found"), nil
	}
	return lookUp(c.renderMetadata(r, v), below, r.query.Get("format") == "text"), nil
}

// lookUp follows a path into the document.
func lookUp(value any, path string, asText bool) reply {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		fields, _ := value.(object)
		items, _ := value.([]object)
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(items) {
			value = items[i]
		} else if value = fields[name]; value == nil {
			return metadataError(http.StatusNotFound, "Not found")
		}
	}
	leaf, isLeaf := value.(string)
	switch {
	case isLeaf && asText:
		return ok([]byte(leaf))
	case isLeaf:
		return metadataError(http.StatusBadRequest, "Bad request. Query parameter format=text is required for leaf nodes")
	}
	return ok(value)
}

func (c *Cloud) renderMetadata(r *request, v *vm) object {
	state := v.past.ago(r.age)
	_, hidden := take[HideDisks](c, r.subject)
	listed := slices.DeleteFunc(slices.Clone(state.entries), func(e entry) bool {
		if c.opts.Switches.MetadataLeads {
			return hidden || e.leaving
		}
		return hidden || !e.present
	})
	var setName, setID string
	if v.set != nil {
		setName, setID = v.set.spec.Name, v.set.id
	}
	tags := mapSlice(slices.Sorted(maps.Keys(state.tags)), func(name string) string { return name + ":" + state.tags[name] })
	osDisk := renderMetadataDisk(dataDiskJSON{vmDiskJSON: v.renderStorage(&state).OSDisk.vmDiskJSON})
	osDisk["osType"] = "Linux"
	edge := edgeZone(v.spec.EdgeZone)
	return object{
		"compute": object{
			"azEnvironment": "AzurePublicCloud", "location": v.spec.Location, "zone": v.spec.Zone, "name": v.spec.Name,
			"extendedLocation": object{"type": edge.Type, "name": edge.Name},
			"resourceId":       v.id, "resourceGroupName": v.group.name, "subscriptionId": v.group.subscription,
			"vmId": v.vmID, "vmSize": v.size.name, "vmScaleSetName": setName, "virtualMachineScaleSet": object{"id": setID},
			"platformFaultDomain": strconv.Itoa(v.spec.FaultDomain), "platformUpdateDomain": "0",
			"osType": "Linux", "osProfile": object{"adminUsername": adminUser, "computerName": v.spec.ComputerName},
			"tags": strings.Join(tags, ";"),
			"storageProfile": object{
				"dataDisks":    mapSlice(listed, renderMetadataEntry),
				"osDisk":       osDisk,
				"resourceDisk": object{"size": "4096"},
			},
		},
		"network": object{"interface": []object{{
			"ipv4": object{"ipAddress": []object{{"privateIpAddress": v.spec.PrivateIP, "publicIpAddress": ""}}},
			"ipv6": object{"ipAddress": []object{}},
		}}},
	}
}

func renderMetadataEntry(e entry) object {
	shown := renderMetadataDisk(e.render())
	shown["lun"] = strconv.Itoa(e.lun)
	shown["isSharedDisk"] = strconv.FormatBool(e.disk != nil && e.disk.shared())
	shown["isUltraDisk"] = strconv.FormatBool(e.disk != nil && e.disk.sku().name == ultra)
	return shown
}

// renderMetadataDisk gives every scalar as a string, and no uniqueId (reported).
func renderMetadataDisk(doc dataDiskJSON) object {
	size := ""
	if doc.DiskSizeGB > 0 {
		size = strconv.Itoa(doc.DiskSizeGB)
	}
	return object{
		"name": doc.Name, "caching": doc.Caching, "createOption": doc.CreateOption, "diskSizeGB": size,
		"managedDisk": object{"id": doc.ManagedDisk.ID, "storageAccountType": doc.ManagedDisk.StorageAccountType},
		"vhd":         object{"uri": doc.VHD.URI}, "image": object{"uri": ""},
		"writeAcceleratorEnabled": strconv.FormatBool(doc.WriteAcceleratorEnabled),
	}
}

func (c *Cloud) identityToken(r *request) reply {
	asked := cmp.Or(r.query.Get("client_id"), r.query.Get("object_id"), r.query.Get("msi_res_id"), r.query.Get("mi_res_id"))
	audience := r.query.Get("resource")
	if audience == "" {
		return loginError(http.StatusBadRequest, "invalid_request", "Required query variable 'resource' is missing")
	}
	for _, clientID := range slices.Sorted(maps.Keys(c.principals)) {
		p := c.principals[clientID]
		named := slices.Contains([]string{clientID, p.objectID(), keyOf(p.IdentityID)}, keyOf(asked))
		if asked == "" && p.SystemAssigned || asked != "" && named && (p.SystemAssigned || p.IdentityID != "") {
			now, lifetime := time.Now().Unix(), int64(c.opts.TokenLifetime.Seconds())
			return ok(object{
				"access_token": c.issue(p, audience), "token_type": "Bearer", "resource": audience, "client_id": p.ClientID,
				"expires_in": strconv.FormatInt(lifetime, 10), "expires_on": strconv.FormatInt(now+lifetime, 10), "not_before": strconv.FormatInt(now, 10),
			})
		}
	}
	return loginError(http.StatusBadRequest, "invalid_request", "Identity not found")
}
