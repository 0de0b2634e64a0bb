# All that differs from a real installation, but for the login, which the simulator writes.
global: {imageRegistry: localhost}
image: {tag: lab, pullPolicy: Never}

csiDriver: {attachLimitRefreshSeconds: 10}
sidecars:
  attacher: {extraArgs: [--reconcile-sync=15s]}

controller:
  extraArgs: [--metadata-endpoint=http://127.0.0.1:8090]

node:
  maxUnavailable: 3
  extraArgs:
    - --metadata-endpoint=http://127.0.0.1:8090
    - --sys-root=/vm/sys
    - --dev-root=/vm/dev
  extraVolumes: [{name: vm, hostPath: {path: /run/vm, type: Directory}}]
  extraVolumeMounts: [{name: vm, mountPath: /vm}]

groupSnapshots: {enabled: true}

storageClasses:
  standard: {default: true}
snapshotClasses:
  standard: {default: true}
