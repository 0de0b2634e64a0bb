{{- include "azdisk.checks" . }}
{{- if .Values.csiDriver.create }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "azdisk.metadata" (list . "driver" (dict "name" (include "azdisk.driver" .) "namespace" "")) }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  {{- if .Values.csiDriver.seLinuxMount }}
  seLinuxMount: true
  {{- end }}
  {{- if and .Values.csiDriver.attachLimitRefreshSeconds (semverCompare ">=1.33.0-0" .Capabilities.KubeVersion.Version) }}
  nodeAllocatableUpdatePeriodSeconds: {{ int .Values.csiDriver.attachLimitRefreshSeconds }}
  {{- end }}
{{- end }}
