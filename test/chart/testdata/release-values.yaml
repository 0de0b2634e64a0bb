# Every value of the first release, with its default.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
driverName: disk.csi.azure.com
logLevel: 2
csiDriver:
  create: true
  seLinuxMount: false
  attachLimitRefreshSeconds: 600
cloudConfig:
  secretName: azure-cloud-provider
  secretNamespace: kube-system
  hostPath: /etc/kubernetes/azure.json
workloadIdentity:
  clientID: ""
  tenantID: ""
failover:
  enabled: false
  reportOnly: false
  maxNodes: 3
healthCheckSeconds: 30
controller:
  replicas: 2
  hostNetwork: true
  port: 29604
  serviceAccount:
    create: true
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
  port: 29605
  livenessPort: 29603
  registrarPort: 29607
  volumeAttachLimit: -1
  reservedDataDiskSlots: 0
  hostPID: false
  removeStartupTaint: true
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
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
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
  enabled: true
snapshotMetadata:
  enabled: false
  port: 29610
  healthPort: 29611
  metricsPort: 29609
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}
  tls:
    secretName: ""
    caCert: ""
monitoring:
  prometheusOperator: false
  labels: {}
  dashboard: false
storageClasses: {}
snapshotClasses: {}
