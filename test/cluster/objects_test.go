//go:build e2e

package cluster

import "fmt"

// claim makes a claim that no pod uses, with a class of its own that has these parameters.
func (s space) claim(name, parameters, size string) {
	s.applyText(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %[1]s-%[2]s},
  provisioner: disk.csi.azure.com, allowVolumeExpansion: true, parameters: {%[3]s}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[2]s},
  spec: {storageClassName: %[1]s-%[2]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %[4]s}}}}`, s.name, name, parameters, size))
}

func (s space) boundClaim(parameters, size string) (object string) {
	s.claim("data", parameters, size)
	s.await("pvc/data", "{.status.phase}", "Bound")
	return "pvc/data"
}

func (s space) snapshot(name, claim string) {
	s.applyText(fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s}, spec: {source: {persistentVolumeClaimName: %s}}}`, name, claim))
}

// startPod runs a pod on any node that it selects, the one in the second zone included.
func (s space) startPod(name, claim, selector string) {
	s.applyText(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 0,
  nodeSelector: {%s}, tolerations: [{key: pool, operator: Exists}], volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}],
  containers: [{name: main, image: "busybox:stable", command: [sleep, "1d"], volumeMounts: [{name: data, mountPath: /data}]}]}}`, name, selector, claim))
}
