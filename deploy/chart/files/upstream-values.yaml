# The values of upstream's chart that this one lacks, each with its counterpart. The chart refuses them by name.
azureCredentialFileConfigMap: cloudConfig.hostPath
cloud: azure.cloud, or cloud in azure.json
controller.allowEmptyCloudConfig: controller.extraArgs, with --allow-empty-cloud-config
controller.attacherWorkerThreads: sidecars.attacher.extraArgs, with --worker-threads
controller.cloudConfigSecretName: cloudConfig.secretName
controller.cloudConfigSecretNamespace: cloudConfig.secretNamespace
controller.disableAvailabilitySetNodes: none; each node's kind of VM is found by itself
controller.enableTrafficManager: controller.extraArgs, with --enable-traffic-manager
controller.featureGates: sidecars.provisioner.extraArgs and sidecars.resizer.extraArgs
controller.kubeAPIBurst: controller.extraArgs, with --kube-api-burst
controller.kubeAPIQPS: controller.extraArgs, with --kube-api-qps
controller.livenessProbe: controller.port
controller.logLevel: logLevel
controller.metricsPort: controller.port
controller.name: fullnameOverride
controller.otelTracing: controller.extraArgs, with --enable-otel-tracing, and controller.extraEnv
controller.provisionerWorkerThreads: sidecars.provisioner.extraArgs, with --worker-threads
controller.resources.azuredisk: controller.resources
controller.resources.csiAttacher: sidecars.attacher.resources
controller.resources.csiProvisioner: sidecars.provisioner.resources
controller.resources.csiResizer: sidecars.resizer.resources
controller.resources.csiSnapshotter: sidecars.snapshotter.resources
controller.resources.livenessProbe: none; the controller has no such sidecar
controller.runOnControlPlane: controller.nodeSelector and controller.tolerations
controller.runOnMaster: controller.nodeSelector and controller.tolerations
controller.trafficManagerPort: controller.extraArgs, with --traffic-manager-port
controller.vmssCacheTTLInSeconds: controller.extraArgs, with --vmss-cache-ttl-seconds
controller.VMSSDetachTimeoutInSeconds: controller.extraArgs, with --force-detach-after
controller.vmType: none; each node's kind of VM is found by itself
driver: driverName, proxy and the extraArgs of controller and node
driver.azureGoSDKLogLevel: logLevel, from 6
driver.customUserAgent: controller.extraArgs, with --custom-user-agent
driver.httpProxy: proxy.httpProxy
driver.httpsProxy: proxy.httpsProxy
driver.name: driverName
driver.noProxy: proxy.noProxy
driver.userAgentSuffix: controller.extraArgs, with --user-agent-suffix
driver.volumeAttachLimit: node.volumeAttachLimit
feature: csiDriver
feature.enableFSGroupPolicy: none; the policy is always File
feature.enableSELinuxMount: csiDriver.seLinuxMount
image.azuredisk: image.repository, image.tag and image.pullPolicy
image.baseRepo: global.imageRegistry, only for a mirror of your own; the images' paths differ
image.csiAttacher: sidecars.attacher.image
image.csiProvisioner: sidecars.provisioner.image
image.csiResizer: sidecars.resizer.image
image.livenessProbe: sidecars.livenessProbe.image
image.nodeDriverRegistrar: sidecars.registrar.image
linux: node, mostly with the same keys
linux.distro: none; one image serves all
linux.dsName: fullnameOverride
linux.enablePerfOptimization: node.extraArgs, with --enable-perf-optimization
linux.enabled: none; the node plugin always runs
linux.getNodeInfoFromLabels: node.extraArgs, with --get-node-info-from-labels
linux.hostNetwork: none; the plugin is always on the host's network
linux.kubelet: node.kubeletDir
linux.nodeAffinity: node.affinity
linux.otelTracing: node.extraArgs, with --enable-otel-tracing, and node.extraEnv
linux.resources: node.resources, sidecars.registrar.resources and sidecars.livenessProbe.resources
node.allowEmptyCloudConfig: none; a node holds no credentials
node.cloudConfigSecretName: none; a node holds no credentials
node.cloudConfigSecretNamespace: none; a node holds no credentials
node.getNodeIDFromIMDS: node.extraArgs, with --get-nodeid-from-imds
node.livenessProbe: node.livenessPort
node.logLevel: logLevel
node.metricsPort: node.port
node.nodeDriverRegistrar: node.registrarPort
node.removeNotReadyTaint: node.removeStartupTaint
node.reservedDataDiskSlotNum: node.reservedDataDiskSlots
node.supportZone: node.extraArgs, with --support-zone
rbac.name: fullnameOverride
serviceAccount: controller.serviceAccount and node.serviceAccount
snapshot: snapshots.enabled; the CRDs and the snapshot controller are the cluster's
snapshot.image: sidecars.snapshotter.image
snapshot.VolumeSnapshotClass: snapshotClasses
windows: none; Windows nodes keep upstream's chart
