# Checks that group snapshots are consistent on your Azure, as docs/guides/group-snapshots.md describes.
# The pod counts on two disks in step. At each start it says whether they still agree.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: group-check-reference
provisioner: disk.csi.azure.com
parameters: {skuName: StandardSSD_LRS}
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: group-check-subject
provisioner: disk.csi.azure.com
# The type of disk to check.
parameters: {skuName: PremiumV2_LRS}
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: group-check
spec:
  selector: {matchLabels: {backup: group-check}}
  template:
    metadata: {labels: {backup: group-check}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: counter
          image: busybox:stable
          command:
            - sh
            - -ec
            - |
              a=$(cat /a/n 2>/dev/null || echo 0) b=$(cat /b/n 2>/dev/null || echo 0)
              case $((a - b)) in 0 | 1) echo "consistent at $a" ;; *) echo "INCONSISTENT: $a and $b" ;; esac
              while n=$((${n:-$b} + 1)); do
                for disk in /a /b; do echo "$n" >$disk/next && sync -f $disk && mv $disk/next $disk/n && sync -f $disk; done
                touch /tmp/counting && sleep 0.05
              done
          readinessProbe: {exec: {command: [test, -e, /tmp/counting]}, periodSeconds: 2}
          volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}]
  volumeClaimTemplates:
    - metadata: {name: a}
      spec: {storageClassName: group-check-reference, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    - metadata: {name: b}
      spec: {storageClassName: group-check-subject, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
