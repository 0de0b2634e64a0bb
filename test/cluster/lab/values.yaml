# All that differs from a real installation: the images, and where Azure is.
image: {repository: localhost/azdisk-csi, tag: lab, pullPolicy: Never}
sidecars:
  provisioner: {image: "localhost/csi-provisioner:lab"}
  attacher: {image: "localhost/csi-attacher:lab"}
  resizer: {image: "localhost/csi-resizer:lab"}
  snapshotter: {image: "localhost/csi-snapshotter:lab"}
  registrar: {image: "localhost/csi-node-driver-registrar:lab"}
  livenessProbe: {image: "localhost/livenessprobe:lab"}

csiDriver: {attachLimitRefreshSeconds: 10}

controller:
  extraArgs: [--metadata-endpoint=http://127.0.0.1:8090]
  extraEnv:
    - {name: AZURE_AUTHORITY_HOST, value: "https://127.0.0.1:8443/"}
    - {name: SSL_CERT_FILE, value: /etc/azure-ca/ca.pem}
  extraVolumes: [{name: azure-ca, hostPath: {path: /etc/azure-ca, type: Directory}}]
  extraVolumeMounts: [{name: azure-ca, mountPath: /etc/azure-ca, readOnly: true}]

node:
  extraArgs:
    - --metadata-endpoint=http://127.0.0.1:8090
    - --sys-root=/vm/sys
    - --dev-root=/vm/dev
  extraVolumes: [{name: vm, hostPath: {path: /run/vm, type: Directory}}]
  extraVolumeMounts: [{name: vm, mountPath: /vm}]

storageClasses:
  standard: {default: true}
snapshotClasses:
  standard: {default: true}
