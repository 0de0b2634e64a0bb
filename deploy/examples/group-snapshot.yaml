# One consistent snapshot of all the claims that have a label. It needs the chart's groupSnapshots.enabled.
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata:
  name: azdisk
driver: disk.csi.azure.com
deletionPolicy: Delete
# With `parameters: {keepDeletedFor: 7d}`, a deleted group's snapshots can be brought back for a week.
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata:
  name: nightly
spec:
  volumeGroupSnapshotClassName: azdisk
  source:
    selector:
      matchLabels: {backup: postgres-0}
