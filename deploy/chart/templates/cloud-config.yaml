{{- include "azdisk.checks" . }}
{{- with include "azdisk.ownConfig" . }}
apiVersion: v1
kind: ConfigMap
{{ include "azdisk.metadata" (list $ "cloud-config" dict) }}
data:
  azure.json: |
    {{- . | nindent 4 }}
{{- end }}
{{- with .Values.privateCA.pem }}
---
apiVersion: v1
kind: ConfigMap
{{ include "azdisk.metadata" (list $ "private-ca" dict) }}
data:
  ca.crt: {{ trimPrefix "\ufeff" . | toJson }}
{{- end }}
