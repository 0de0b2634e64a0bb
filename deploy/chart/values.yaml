image:
  # Required. No image is published: build the Dockerfile and push it to your registry.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

driverName: disk.csi.azure.com
logLevel: 2

csiDriver:
  # Turn off while another release owns the CSIDriver object.
  create: true
  # Mount volumes with their pod's SELinux context. Every node of the plugin must then have SELinux.
  seLinuxMount: false
  # How often the kubelet asks for the node's attach limit again. It needs the
  # MutableCSINodeAllocatableCount feature. 0 asks only at registration.
  attachLimitRefreshSeconds: 600

# Where the controller finds azure.json: the Secret if it exists, else the host's file.
cloudConfig:
  secretName: azure-cloud-provider
  secretNamespace: kube-system
  # The file is root's, so the controller runs as root, with no capabilities, to
  # read it. Set this to "" to mount nothing from the host and run as a plain user.
  hostPath: /etc/kubernetes/azure.json

workloadIdentity:
  # Setting the client ID turns workload identity on.
  clientID: ""
  tenantID: ""

# Moves pods and disks off a node as soon as Azure shows that its VM is off. See docs/guides/failover.md.
failover:
  enabled: false
  # Leave events, and taint nothing.
  reportOnly: false
  maxNodes: 3

# The pause between checks of the volumes' health. 0 turns them off, and the I/O metrics too.
healthCheckSeconds: 30

controller:
  # One is active. The others stand by for its Lease. Each needs a node of its own.
  replicas: 2
  # Lets managed identity work where pods cannot reach instance metadata.
  hostNetwork: true
  # Serves /metrics and /healthz.
  port: 29604
  serviceAccount:
    create: true
    # Upstream's name, so that its federated credentials keep working.
    name: csi-azuredisk-controller-sa
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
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
  kubeletDir: /var/lib/kubelet
  # Host ports: /metrics, the liveness probe and the registrar's health check.
  port: 29605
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
  podLabels: {}
  podAnnotations: {}
  # No memory limit: checking a large filesystem takes memory in proportion to it.
  resources:
    requests: {cpu: 10m, memory: 48Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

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
    image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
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
  # certificate of its CA. Left empty, the chart makes both.
  tls:
    secretName: ""
    caCert: ""

monitoring:
  # A ServiceMonitor and a PrometheusRule, with these labels. They need the Prometheus Operator's CRDs.
  prometheusOperator: false
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

# Classes to create, by name. For example:
#   premium: {default: true, parameters: {skuName: Premium_LRS}}
storageClasses: {}
#   incremental: {default: true}
snapshotClasses: {}
