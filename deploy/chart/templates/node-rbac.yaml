{{- $name := printf "%s-node" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
{{ include "azdisk.metadata" (list . "node") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "azdisk.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # For the attach limit and the pre-stop hook.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  {{- if .Values.healthCheckSeconds }}
  # For naming a volume's claim in metrics, and telling the claim of trouble.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- end }}
  {{- if .Values.node.removeStartupTaint }}
  # For the startup taint.
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
---
{{ include "azdisk.binding" (list . "ClusterRole" $name $name) }}
---
# Events about a Node belong in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-events
  namespace: default
  labels:
    {{- include "azdisk.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
{{ include "azdisk.binding" (list . "Role" (printf "%s-events" $name) $name "default") }}
