apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the lab can reach this address, so callers are not checked.
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
healthzPort: 0
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
# Nothing answers there, but without an address every pod gets a warning.
clusterDNS: [127.0.0.1]
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volumeplugins
# No image can be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# Online growth waits for the next sync.
syncFrequency: 5s
nodeStatusUpdateFrequency: 2s
featureGates: {MutableCSINodeAllocatableCount: true}
