{{- include "azdisk.checks" . }}
{{- $account := include "azdisk.controllerAccount" . }}
{{- if .Values.controller.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "azdisk.metadata" (list . "controller" (dict "name" $account "annotations" .Values.controller.serviceAccount.annotations)) }}
{{- end }}

{{- define "azdisk.controllerRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
# Its UID names the cluster in a disk's tags.
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattributesclasses], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses, volumesnapshotcontents], verbs: [get, list, watch]}
{{- if .snapshots.enabled }}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents, volumesnapshotcontents/status], verbs: [update, patch]}
{{- end }}
{{- if .groupSnapshots.enabled }}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses, volumegroupsnapshotcontents], verbs: [get, list, watch]}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents, volumegroupsnapshotcontents/status], verbs: [update, patch]}
# A request to freeze is an annotation of the node's CSINode.
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [patch]}
{{- end }}
{{- if and .failover.enabled (not .failover.reportOnly) }}
# Failover taints a dead node or, if its Node is gone, deletes what the taint would have.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [delete]}
{{- end }}
{{- end }}
{{- include "azdisk.role" (list . "controller" (dict "account" $account "namespace" "" "rules" (include "azdisk.controllerRules" .Values))) }}

{{- define "azdisk.replicaRules" }}
# One is held by the active replica, one has its report, and one says where the recycle bin is used.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}
{{- if .Values.groupSnapshots.enabled }}
# Each group snapshot has one as its record.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
{{- end }}
{{- $pods := list }}
{{- range until (int .Values.controller.replicas) }}{{ $pods = append $pods (printf "%s-controller-%d" (include "azdisk.name" $) .) }}{{ end }}
{{- with $pods }}
# A standby that shares a node with another replica deletes its own pod, once another node can take it.
- {apiGroups: [""], resources: [pods], resourceNames: {{ toJson . }}, verbs: [delete]}
{{- end }}
{{- end }}
{{- include "azdisk.role" (list . "controller" (dict "account" $account "namespace" .Release.Namespace "rules" (include "azdisk.replicaRules" .))) }}

{{- /* Takes the names of Secrets. An empty one stands for all. */}}
{{- define "azdisk.secretRules" }}
- {apiGroups: [""], resources: [secrets], verbs: [get]{{ if not (has "" .) }}, resourceNames: {{ uniq . | sortAlpha | toJson }}{{ end }}}
{{- end }}
{{- with .Values.cloudConfig }}
{{- if .secretName }}
{{- include "azdisk.role" (list $ "cloud-config" (dict "account" $account "namespace" .secretNamespace "rules" (include "azdisk.secretRules" (list .secretName)))) }}
{{- end }}
{{- end }}

{{- /* A sidecar gives up if it cannot read a Secret that a class names. */}}
{{- $secrets := .Values.rbac.classSecrets }}
{{- range concat (values .Values.storageClasses) (values .Values.snapshotClasses) (values .Values.groupSnapshotClasses) }}
{{- $parameters := .parameters | default dict }}
{{- range $key, $secret := $parameters }}
{{- $namespace := get $parameters (print $key "space") }}
{{- if and (regexMatch "/(provisioner|controller-[a-z]+|(group-)?snapshotter(-list|-get)?)-secret-name$" $key) $namespace (not (contains "${" (print $secret $namespace))) }}
{{- $secrets = append $secrets (dict "namespace" $namespace "name" $secret) }}
{{- end }}
{{- end }}
{{- end }}
{{- $byNamespace := dict }}
{{- range $secrets }}
{{- $_ := set $byNamespace .namespace (append (get $byNamespace .namespace | default list) .name) }}
{{- end }}
{{- range $namespace, $names := $byNamespace }}
{{- include "azdisk.role" (list $ "class-secrets" (dict "account" $account "namespace" $namespace "rules" (include "azdisk.secretRules" $names))) }}
{{- end }}
