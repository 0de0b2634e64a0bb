# Classes for a database. A claim or a snapshot that is deleted can be brought back for a week, with `azdisk undelete`.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: azdisk-database
provisioner: disk.csi.azure.com
parameters:
  skuName: Premium_LRS
  csi.storage.k8s.io/fstype: xfs
  # You pay for the disk meanwhile.
  keepDeletedFor: 7d
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: azdisk-database
driver: disk.csi.azure.com
deletionPolicy: Delete
parameters:
  keepDeletedFor: 7d
