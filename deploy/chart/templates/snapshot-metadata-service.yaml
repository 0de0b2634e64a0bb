{{- include "azdisk.checks" . }}
{{- if .Values.snapshotMetadata.enabled }}
{{- $tls := .Values.snapshotMetadata.tls }}
{{- $driver := include "azdisk.driver" . }}
{{- $name := printf "%s-snapshot-metadata" (include "azdisk.name" .) }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- if ne (empty $tls.secretName) (empty $tls.caCert) }}
{{- fail "snapshotMetadata.tls.secretName and snapshotMetadata.tls.caCert go together: set both or neither" }}
{{- end }}
{{- if not (or $tls.secretName .Values.rbac.create) }}
{{- fail "with rbac.create=false, set snapshotMetadata.tls: the pod announces its own certificate only under the chart's ClusterRole" }}
{{- end }}
apiVersion: v1
kind: Service
{{ include "azdisk.metadata" (list . "snapshot-metadata" dict) }}
spec:
  selector:
    {{- include "azdisk.selector" (list . "snapshot-metadata") | nindent 4 }}
  ports:
    - {name: grpc, port: 443, targetPort: grpc}
{{- if $tls.secretName }}
---
# Backup tools find the service by the driver's name.
apiVersion: cbt.storage.k8s.io/v1beta1
kind: SnapshotMetadataService
{{ include "azdisk.metadata" (list . "snapshot-metadata" (dict "name" $driver "namespace" "")) }}
spec:
  address: {{ $host }}:443
  audience: {{ $host }}
  caCert: {{ b64enc $tls.caCert }}
{{- end }}
{{- $rules := include "azdisk.metadataRules" (dict "driver" $driver "name" $name "announces" (empty $tls.secretName)) }}
{{- include "azdisk.role" (list . "snapshot-metadata" (dict "account" (include "azdisk.controllerAccount" .) "namespace" "" "rules" $rules)) }}
{{- end }}

{{- /* The controller's own role already lets the sidecar read snapshots and their classes. */}}
{{- define "azdisk.metadataRules" }}
- {apiGroups: [cbt.storage.k8s.io], resources: [snapshotmetadataservices], resourceNames: [{{ .driver }}], verbs: [get]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if .announces }}
# The pod makes its certificate, and announces it in an object that this role owns.
- {apiGroups: [cbt.storage.k8s.io], resources: [snapshotmetadataservices], resourceNames: [{{ .driver }}], verbs: [create, patch]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ .name }}], verbs: [get]}
{{- end }}
{{- end }}
