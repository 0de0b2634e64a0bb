{{- include "azdisk.checks" . }}
{{- $monitoring := .Values.monitoring }}
{{- $name := include "azdisk.name" . }}
{{- if $monitoring.prometheusOperator }}
{{- $namespaces := list .Release.Namespace (include "azdisk.nodeNamespace" .) }}
{{- $targets := list
  (list "controller" (first $namespaces) "https" .Values.controller.securePort)
  (list "node" (last $namespaces) "https" .Values.node.securePort) }}
{{- if .Values.snapshotMetadata.enabled }}
{{- $targets = append $targets (list "snapshot-metadata" (first $namespaces) "http" .Values.snapshotMetadata.metricsPort) }}
{{- end }}
{{- range $targets }}
---
apiVersion: v1
kind: Service
{{ include "azdisk.metadata" (list $ "metrics" (dict "name" (printf "%s-%s-metrics" $name (first .)) "namespace" (index . 1) "labels" (dict "job" (print $name "-metrics")))) }}
spec:
  clusterIP: None
  selector:
    {{- include "azdisk.selector" (list $ (first .)) | nindent 4 }}
  ports:
    - {name: {{ index . 2 }}, port: {{ include "azdisk.port" (list $ (last .)) }}}
{{- end }}
{{- $monitor := $monitoring.serviceMonitor }}
{{- $secret := $monitor.tokenSecret | default (print $name "-metrics") }}
{{- if not $monitor.tokenSecret }}
---
# Prometheus sends this token to every node, so it is good for nothing but metrics.
apiVersion: v1
kind: ServiceAccount
{{ include "azdisk.metadata" (list . "metrics" dict) }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
{{ include "azdisk.metadata" (list . "metrics" (dict "annotations" (dict "kubernetes.io/service-account.name" $secret))) }}
type: kubernetes.io/service-account-token
{{- include "azdisk.role" (list . "metrics" (dict "account" $secret "namespace" "" "rules" "- {nonResourceURLs: [/metrics], verbs: [get]}")) }}
{{- end }}
{{- $common := dict }}
{{- range list "interval" "scrapeTimeout" "relabelings" "metricRelabelings" }}
{{- if get $monitor . }}{{ $_ := set $common . (get $monitor .) }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "azdisk.metadata" (list . "metrics" (dict "labels" (mergeOverwrite dict $monitoring.labels $monitor.labels) "annotations" $monitor.annotations)) }}
spec:
  jobLabel: job
  namespaceSelector: {matchNames: {{ uniq $namespaces | toJson }}}
  selector:
    matchLabels:
      {{- include "azdisk.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      # Each pod makes its own certificate, as a kubelet does.
      tlsConfig: {insecureSkipVerify: true}
      authorization: {credentials: {name: {{ quote $secret }}, key: token}}
      {{- include "azdisk.items" (list $common 6) }}
    {{- if .Values.snapshotMetadata.enabled }}
    - port: http
      {{- include "azdisk.items" (list $common 6) }}
    {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "azdisk.metadata" (list . "alerts" (dict "labels" $monitoring.labels)) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "azdisk.metadata" (list . "dashboard" (dict "labels" (dict "grafana_dashboard" "1"))) }}
data:
  azdisk.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
