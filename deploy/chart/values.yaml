global:
  # Pulls every image from this registry, in place of its own. It may end in a path.
  imageRegistry: ""
  imagePullSecrets: []

image:
  # No image is published: build the Dockerfile and push it to your registry.
  # Required, unless global.imageRegistry has it as azdisk-csi.
  repository: ""
  # The chart's appVersion by default. Quote one that begins with 0.
  tag: ""
  # Such as sha256:… It decides over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The controller has no login to Azure until you name one: workloadIdentity or cloudConfig.
workloadIdentity:
  clientID: ""
  tenantID: ""
  audience: api://AzureADTokenExchange
# Where the cluster is. With workload identity, these stand in for an azure.json.
azure:
  subscriptionID: ""
  # That of the nodes. On AKS it is the node resource group.
  resourceGroup: ""
  location: ""
  cloud: AzurePublicCloud
  # Further keys of azure.json. They go into a ConfigMap, so no secret.
  extraConfig: {}
# An azure.json of your own. With both, the Secret is used if it exists.
cloudConfig:
  # A Secret with the key cloud-config. Upstream's is azure-cloud-provider.
  secretName: ""
  secretNamespace: kube-system
  # A file on every node that the controller can run on, such as
  # /etc/kubernetes/azure.json. The controller then runs as root, with no capabilities.
  hostPath: ""

# For every container. The Kubernetes API and instance metadata are always reached directly.
proxy:
  httpProxy: ""
  httpsProxy: ""
  noProxy: ""
env: []
# Trusted beside the public CAs, as Azure Stack or a proxy that inspects TLS needs. Set one of the two.
privateCA:
  pem: ""
  # A ConfigMap in the release's namespace. Each of its keys holds PEM certificates.
  configMap: ""

# Runs azdisk beside another driver of Azure disks, on the nodes with these labels. See docs/guides/trial.md.
trial:
  nodeLabels: {}
driverName: disk.csi.azure.com
# With another driverName and no trial, confirms that nothing else attaches Azure disks to these nodes.
onlyDiskDriver: false

# The label app.kubernetes.io/name, which cannot change after the install.
nameOverride: ""
# What objects are named after, in place of the release.
fullnameOverride: ""
# For every object and pod.
commonLabels: {}
commonAnnotations: {}

# For every container but the node's plugin. Each can override it.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

rbac:
  create: true
  # Secrets that your classes name, each as {namespace: …, name: …}; "" stands for any. The sidecars may
  # read no others. Those of the chart's own classes are added, unless their names are templates.
  classSecrets: []

logLevel: 2

csiDriver:
  # Turn off while another release owns the CSIDriver object.
  create: true
  # Mount volumes with their pod's SELinux context. Every node of the plugin must then have SELinux.
  seLinuxMount: false
  # How often the kubelet asks for the node's attach limit again. It needs the
  # MutableCSINodeAllocatableCount feature. 0 asks only at registration.
  attachLimitRefreshSeconds: 600

# Moves pods and disks off a node as soon as Azure shows that its VM is off. See docs/guides/failover.md.
failover:
  enabled: false
  # Leave events, and taint nothing.
  reportOnly: false
  maxNodes: 3

recycleBin:
  # How long a deleted disk or snapshot is kept, and paid for, such as 7d. It covers all whose class had no keepDeletedFor. 0 deletes at once.
  keepDeletedFor: 0

# The pause between checks of the volumes' health. 0 turns them off, with the I/O metrics and the reports that `azdisk explain` reads.
healthCheckSeconds: 30

controller:
  # One is active. The others stand by for its Lease.
  replicas: 2
  # Lets managed identity work where pods cannot reach instance metadata.
  # Unless set, it is on only where cloudConfig.hostPath is the login.
  hostNetwork: null
  # /healthz and the driver's own /metrics; and over HTTPS, for authorised callers, each volume's too.
  port: 29604
  securePort: 29614
  serviceAccount:
    create: true
    # Upstream's name, so that its federated credentials keep working.
    name: csi-azuredisk-controller-sa
    annotations: {}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  # Replicas share a node only while no other can take one. One with no labelSelector gets the controller's.
  topologySpreadConstraints:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  updateStrategy: {}
  podDisruptionBudget:
    enabled: true
    # minAvailable, if you add it, takes the place of this.
    maxUnavailable: 1
    unhealthyPodEvictionPolicy: AlwaysAllow
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext: {}
  labels: {}
  annotations: {}
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

node:
  # The plugin must be privileged. This puts it in a namespace that allows that, if the release's does not.
  namespaceOverride: ""
  serviceAccount:
    create: true
    # RELEASE-node by default.
    name: ""
    annotations: {}
  # Holds each plugin to its own Node and CSINode, and to events from its own node.
  admissionPolicy: true
  kubeletDir: /var/lib/kubelet
  # Host ports: the two for /metrics, the liveness probe and the registrar's health check.
  port: 29605
  securePort: 29615
  livenessPort: 29603
  registrarPort: 29607
  # -1 derives the limit from the VM's size.
  volumeAttachLimit: -1
  reservedDataDiskSlots: 0
  # Lets the plugin name the processes that keep an unmounted filesystem alive.
  hostPID: false
  # Turning this off also takes away the plugin's right to patch Nodes.
  removeStartupTaint: true
  # How long the plugin outlives a drain, waiting for volumes to leave.
  terminationGracePeriodSeconds: 120
  maxUnavailable: 10%
  # Takes the place of maxUnavailable.
  updateStrategy: {}
  priorityClassName: system-node-critical
  nodeSelector: {}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  tolerations:
    - operator: Exists
  podSecurityContext: {runAsUser: 0}
  securityContext: {privileged: true}
  labels: {}
  annotations: {}
  podLabels: {}
  podAnnotations: {}
  # No memory limit: checking a large filesystem takes memory in proportion to it.
  resources:
    requests: {cpu: 10m, memory: 48Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Each also takes extraEnv and securityContext, and its image can end in @sha256:…
# The controller's sidecars cache cluster objects, so they have no memory limit.
sidecars:
  provisioner:
    image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
    resources: {requests: {cpu: 10m, memory: 80Mi}}
    extraArgs: []
  attacher:
    image: registry.k8s.io/sig-storage/csi-attacher:v4.12.0
    resources: {requests: {cpu: 10m, memory: 64Mi}}
    extraArgs: []
  resizer:
    image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
    resources: {requests: {cpu: 10m, memory: 64Mi}}
    extraArgs: []
  snapshotter:
    image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.0
    resources: {requests: {cpu: 10m, memory: 64Mi}}
    extraArgs: []
  snapshotMetadata:
    image: registry.k8s.io/sig-storage/csi-snapshot-metadata:v1.1.0
    resources: {requests: {cpu: 10m, memory: 32Mi}}
    extraArgs: []
  registrar:
    image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
    resources: {requests: {cpu: 5m, memory: 32Mi}, limits: {memory: 128Mi}}
    extraArgs: []
  livenessProbe:
    image: registry.k8s.io/sig-storage/livenessprobe:v2.19.0
    resources: {requests: {cpu: 5m, memory: 32Mi}, limits: {memory: 128Mi}}
    extraArgs: []

snapshots:
  # Runs the snapshotter. The cluster supplies the CRDs and the snapshot controller.
  enabled: true

# Consistent snapshots of several volumes, and the freeze parameter of single ones. See docs/guides/group-snapshots.md.
groupSnapshots:
  enabled: false
  # How long a node stays frozen at most, from 1 to 60.
  freezeLimitSeconds: 10
  # For the container that thaws if the node's plugin dies.
  thawGuard:
    resources: {requests: {cpu: 5m, memory: 32Mi}}

# Changed-block tracking for backup tools, in a pod that is placed and signs in
# as the controller does. The cluster supplies the SnapshotMetadataService CRD.
snapshotMetadata:
  enabled: false
  # Host ports under controller.hostNetwork: the service, the sidecar's health check and the plugin's /metrics.
  port: 29610
  healthPort: 29611
  metricsPort: 29609
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 512Mi}
  # A TLS Secret for RELEASE-snapshot-metadata.NAMESPACE.svc, and the PEM
  # certificate of its CA. Left empty, the pod makes both each time that it is created.
  tls:
    secretName: ""
    caCert: ""

monitoring:
  # A ServiceMonitor and a PrometheusRule, with these labels. They need the Prometheus Operator's CRDs.
  prometheusOperator: false
  labels: {}
  serviceMonitor:
    labels: {}
    annotations: {}
    interval: ""
    scrapeTimeout: ""
    relabelings: []
    metricRelabelings: []
    # A Secret whose key `token` may get /metrics. Left empty, the chart makes one that may do nothing else.
    tokenSecret: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

# Classes to create, by name. Each takes default, parameters, labels, annotations and the other fields of its kind. For example:
#   premium: {default: true, parameters: {skuName: Premium_LRS}}
storageClasses: {}
#   incremental: {default: true}
snapshotClasses: {}
#   database: {default: true}
groupSnapshotClasses: {}
