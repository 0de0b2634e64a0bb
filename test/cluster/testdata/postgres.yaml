# PostgreSQL with its data and its write-ahead log on two volumes.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: postgres}
provisioner: disk.csi.azure.com
parameters: {skuName: Premium_LRS, csi.storage.k8s.io/fstype: xfs}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: NAME}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      securityContext: {fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: postgres
          image: localhost/postgres:lab
          lifecycle: {preStop: {exec: {command: [pg_ctl, stop, --pgdata=/data/db, --mode=fast]}}}
          # Only a volume that was never set up gets a new database, so that a lost one cannot pass for new.
          command:
            - sh
            - -ec
            - |
              [ -e /data/db ] || [ -e /wal/log ] || initdb --pgdata=/data/db --waldir=/wal/log --data-checksums
              chmod 700 /data/db
              exec postgres -D /data/db -k /tmp -c listen_addresses= -c jit=off -c shared_buffers=16MB -c wal_keep_size=256MB -c max_wal_size=256MB
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 2, timeoutSeconds: 10}
          volumeMounts: [{name: data, mountPath: /data}, {name: wal, mountPath: /wal}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: postgres, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    - metadata: {name: wal}
      spec: {storageClassName: postgres, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
