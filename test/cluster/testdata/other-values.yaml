# Takes the branches of the chart that the test cluster's own values do not.
image: {repository: registry.example.com/azdisk-csi}
imagePullSecrets: [{name: pull}]
csiDriver: {seLinuxMount: true, attachLimitRefreshSeconds: 0}
cloudConfig: {secretName: azure, secretNamespace: default}
commonLabels: {team: storage}
commonAnnotations: {owner: storage}
privateCA: {configMap: ca}
rbac: {classSecrets: [{namespace: "", name: key}, {namespace: default, name: ""}]}
workloadIdentity: {clientID: 33333333-3333-4333-8333-333333333333, tenantID: 22222222-2222-4222-8222-222222222222}
monitoring: {dashboard: true}
snapshots: {enabled: false}
failover: {enabled: true, reportOnly: true}
healthCheckSeconds: 0
controller:
  hostNetwork: false
  nodeSelector: {pool: system}
  tolerations: []
  updateStrategy: {type: OnDelete}
  podDisruptionBudget: {minAvailable: 50%}
  podLabels: {team: storage}
  podAnnotations: {note: "true"}
  extraArgs: [--user-agent-suffix=test]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: pool, operator: Exists}]}}
node:
  kubeletDir: /var/data/kubelet
  hostPID: true
  removeStartupTaint: false
  maxUnavailable: 1
  extraEnv: [{name: GOGC, value: "50"}]
storageClasses:
  fast:
    reclaimPolicy: Retain
    allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [eastus2-1]}]}]
    mountOptions: [noatime]
    parameters: {skuName: PremiumV2_LRS, DiskIOPSReadWrite: 4000000, enableBursting: false}
