# The test cluster's values for the last release.
image: {repository: localhost/azdisk-csi, tag: release, pullPolicy: Never}
controller:
  extraArgs: [--metadata-endpoint=http://127.0.0.1:8090]
  extraEnv: [{name: SSL_CERT_FILE, value: /etc/azure-ca/ca.pem}]
  extraVolumes: [{name: azure-ca, configMap: {name: azure-ca}}]
  extraVolumeMounts: [{name: azure-ca, mountPath: /etc/azure-ca, readOnly: true}]
node:
  extraArgs: [--metadata-endpoint=http://127.0.0.1:8090, --sys-root=/vm/sys, --dev-root=/vm/dev]
  extraVolumes: [{name: vm, hostPath: {path: /run/vm, type: Directory}}]
  extraVolumeMounts: [{name: vm, mountPath: /vm}]
snapshotClasses:
  standard: {default: true}
