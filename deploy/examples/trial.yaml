# A writer on the pool of a trial. See docs/guides/trial.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trial
spec:
  # Its disk goes with it.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector:
    matchLabels: {app: trial}
  template:
    metadata:
      labels: {app: trial}
    spec:
      # Only that pool has the trial's node plugin.
      nodeSelector: {pool: azdisk-trial}
      tolerations: [{key: pool, value: azdisk-trial}]
      terminationGracePeriodSeconds: 2
      containers:
        - name: journal
          image: busybox:stable
          command: [sh, -ec, "while true; do date >>/data/journal; sync /data/journal; sleep 1; done"]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: azdisk-trial
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
