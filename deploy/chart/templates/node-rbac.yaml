{{- include "azdisk.checks" . }}
{{- $subject := dict "account" (include "azdisk.nodeAccount" .) "accountNamespace" (include "azdisk.nodeNamespace" .) }}
{{- if .Values.node.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "azdisk.metadata" (list . "node" (dict "name" $subject.account "namespace" $subject.accountNamespace "annotations" .Values.node.serviceAccount.annotations)) }}
{{- end }}

{{- define "azdisk.nodeRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
# For the attach limit and the pre-stop hook.
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
{{- if .healthCheckSeconds }}
# For naming a volume's claim in metrics, and telling the claim of trouble.
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}
{{- if or .healthCheckSeconds .groupSnapshots.enabled }}
# For its report, and for requests to freeze, which are on its CSINode.
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch, patch]}
{{- end }}
{{- if .node.removeStartupTaint }}
# For the startup taint.
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- end }}
{{- include "azdisk.role" (list . "node" (merge (dict "namespace" "" "rules" (include "azdisk.nodeRules" .Values)) $subject)) }}

{{- /* Events about a Node belong in the default namespace. */}}
{{- if not .Values.healthCheckSeconds }}
{{- $events := `- {apiGroups: [""], resources: [events], verbs: [create, patch]}` }}
{{- include "azdisk.role" (list . "node" (merge (dict "name" (print (include "azdisk.name" .) "-node-events") "namespace" "default" "rules" $events) $subject)) }}
{{- end }}
