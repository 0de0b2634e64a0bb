{{- $account := .Values.controller.serviceAccount.name }}
{{- $name := printf "%s-controller" .Release.Name }}
{{- if .Values.controller.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "azdisk.labels" . | nindent 4 }}
  {{- with .Values.workloadIdentity.clientID }}
  annotations:
    azure.workload.identity/client-id: {{ quote . }}
    {{- with $.Values.workloadIdentity.tenantID }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "azdisk.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  {{- if and .Values.failover.enabled (not .Values.failover.reportOnly) }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattributesclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses, volumesnapshotcontents], verbs: [get, list, watch]}
  {{- if .Values.snapshots.enabled }}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents, volumesnapshotcontents/status], verbs: [update, patch]}
  {{- end }}
---
{{ include "azdisk.binding" (list . "ClusterRole" $name $account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "azdisk.metadata" (list . "controller") }}
rules:
  # A controller of an earlier release renews by patch, and still runs during an upgrade.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch]}
---
{{ include "azdisk.binding" (list . "Role" $name $account .Release.Namespace) }}
{{- with .Values.cloudConfig }}
{{- if .secretName }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Name }}-cloud-config
  namespace: {{ .secretNamespace }}
  labels:
    {{- include "azdisk.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .secretName }}], verbs: [get]}
---
{{ include "azdisk.binding" (list $ "Role" (printf "%s-cloud-config" $.Release.Name) $account .secretNamespace) }}
{{- end }}
{{- end }}
