# Helm takes a key with nothing after it as an order to delete its default.
# These are then empty, as their writer meant.
empty:
  azure: {extraConfig: {}, location: "", resourceGroup: "", subscriptionID: ""}
  cloudConfig: {hostPath: "", secretName: ""}
  commonAnnotations: {}
  commonLabels: {}
  controller:
    affinity: {}
    annotations: {}
    extraArgs: []
    extraEnv: []
    extraVolumeMounts: []
    extraVolumes: []
    labels: {}
    nodeSelector: {}
    podAnnotations: {}
    podDisruptionBudget: {}
    podLabels: {}
    priorityClassName: ""
    resources: {}
    securityContext: {}
    serviceAccount: {annotations: {}}
    tolerations: []
    topologySpreadConstraints: []
    updateStrategy: {}
  csiDriver: {seLinuxMount: false}
  env: []
  failover: {enabled: false, reportOnly: false}
  fullnameOverride: ""
  global: {imagePullSecrets: [], imageRegistry: ""}
  groupSnapshotClasses: {}
  groupSnapshots: {enabled: false, thawGuard: {resources: {}}}
  image: {digest: "", repository: "", tag: ""}
  imagePullSecrets: []
  monitoring:
    dashboard: false
    labels: {}
    prometheusOperator: false
    serviceMonitor: {annotations: {}, interval: "", labels: {}, metricRelabelings: [], relabelings: [], scrapeTimeout: "", tokenSecret: ""}
  nameOverride: ""
  node:
    affinity: {}
    annotations: {}
    extraArgs: []
    extraEnv: []
    extraVolumeMounts: []
    extraVolumes: []
    hostPID: false
    labels: {}
    namespaceOverride: ""
    nodeSelector: {}
    podAnnotations: {}
    podLabels: {}
    priorityClassName: ""
    reservedDataDiskSlots: 0
    resources: {}
    serviceAccount: {annotations: {}, name: ""}
    tolerations: []
    updateStrategy: {}
  onlyDiskDriver: false
  privateCA: {configMap: "", pem: ""}
  proxy: {httpProxy: "", httpsProxy: "", noProxy: ""}
  rbac: {classSecrets: []}
  sidecars:
    attacher: {extraArgs: [], resources: {}}
    livenessProbe: {extraArgs: [], resources: {}}
    provisioner: {extraArgs: [], resources: {}}
    registrar: {extraArgs: [], resources: {}}
    resizer: {extraArgs: [], resources: {}}
    snapshotMetadata: {extraArgs: [], resources: {}}
    snapshotter: {extraArgs: [], resources: {}}
  snapshotClasses: {}
  snapshotMetadata: {enabled: false, resources: {}, tls: {caCert: "", secretName: ""}}
  snapshots: {}
  storageClasses: {}
  trial: {nodeLabels: {}}
  workloadIdentity: {clientID: "", tenantID: ""}
# These have no empty value that would be safe, so the chart stops.
refused: [
  azure.cloud, cloudConfig.secretNamespace, controller.podDisruptionBudget.enabled, controller.podDisruptionBudget.maxUnavailable,
  controller.podDisruptionBudget.unhealthyPodEvictionPolicy, controller.podSecurityContext, controller.port, controller.replicas,
  controller.securePort, controller.serviceAccount.create, controller.serviceAccount.name, csiDriver.attachLimitRefreshSeconds,
  csiDriver.create, driverName, failover.maxNodes, healthCheckSeconds, image.pullPolicy, logLevel, node.admissionPolicy,
  node.kubeletDir, node.livenessPort, node.maxUnavailable, node.podSecurityContext, node.port, node.registrarPort,
  node.removeStartupTaint, node.securePort, node.securityContext, node.serviceAccount.create, node.terminationGracePeriodSeconds,
  node.volumeAttachLimit, rbac.create, securityContext, sidecars.attacher.image, sidecars.livenessProbe.image,
  sidecars.provisioner.image, sidecars.registrar.image, sidecars.resizer.image, sidecars.snapshotMetadata.image,
  sidecars.snapshotter.image, snapshotMetadata.healthPort, snapshotMetadata.metricsPort, snapshotMetadata.port, snapshots.enabled,
  workloadIdentity.audience]
