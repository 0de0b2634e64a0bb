{{/* What the release's objects are named after. */}}
{{- define "azdisk.name" -}}
{{- if and .Values.trial.nodeLabels .Values.fullnameOverride }}{{ trimSuffix "-trial" .Values.fullnameOverride }}-trial
{{- else }}{{ .Values.fullnameOverride | default .Release.Name }}{{ end }}
{{- end }}

{{/* A trial changes whatever it would otherwise share with upstream: this name, the account and the host ports. */}}
{{- define "azdisk.driver" -}}
{{ if and .Values.trial.nodeLabels (eq .Values.driverName "disk.csi.azure.com") }}trial.{{ end }}{{ .Values.driverName }}
{{- end }}

{{- define "azdisk.controllerAccount" -}}
{{- with .Values.controller.serviceAccount }}
{{- if and $.Values.trial.nodeLabels (or .create (eq .name "csi-azuredisk-controller-sa")) }}{{ include "azdisk.name" $ }}-controller{{ else }}{{ .name }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list $ port). */}}
{{- define "azdisk.port" -}}
{{ add (last .) (ternary 0 100 (empty (first .).Values.trial.nodeLabels)) }}
{{- end }}

{{- define "azdisk.nodeAccount" -}}
{{- with .Values.node.serviceAccount }}
{{- if or (not .name) (and $.Values.trial.nodeLabels .create) }}{{ include "azdisk.name" $ }}-node{{ else }}{{ .name }}{{ end }}
{{- end }}
{{- end }}

{{- define "azdisk.nodeNamespace" -}}
{{ .Values.node.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{/* Takes (list $ component). A workload's selector cannot change, so it holds nothing that an upgrade changes. */}}
{{- define "azdisk.selector" -}}
app.kubernetes.io/name: {{ (first .).Values.nameOverride | default "azdisk" | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ component labels). The selector's win over the given ones, and those over the common ones. */}}
{{- define "azdisk.labels" -}}
{{- $ := first . }}
{{- $label := "[^-A-Za-z0-9_.]" }}
{{- $standard := dict
  "app.kubernetes.io/managed-by" $.Release.Service
  "app.kubernetes.io/version" (regexReplaceAll $label $.Chart.AppVersion "_" | trunc 63 | trimAll "-_.")
  "helm.sh/chart" (regexReplaceAll $label (printf "%s-%s" $.Chart.Name $.Chart.Version) "_" | trunc 63 | trimAll "-_.") }}
{{- mergeOverwrite $standard $.Values.commonLabels (last . | default dict) (include "azdisk.selector" (initial .) | fromYaml) | toYaml }}
{{- end }}

{{/*
Takes (list $ component options). The options are all optional: name, labels, annotations,
and namespace, which is "" for an object that has none.
*/}}
{{- define "azdisk.metadata" -}}
{{- $ := first . }}
{{- $component := index . 1 }}
{{- $options := last . -}}
metadata:
  name: {{ $options.name | default (printf "%s-%s" (include "azdisk.name" $) $component) | quote }}
  {{- with dig "namespace" $.Release.Namespace $options }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "azdisk.labels" (list $ $component $options.labels) | nindent 4 }}
  {{- with mergeOverwrite dict $.Values.commonAnnotations ($options.annotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/*
A role and its binding. Takes (list $ component options), with the options
rules, account, accountNamespace, namespace ("" for a ClusterRole) and name.
*/}}
{{- define "azdisk.role" -}}
{{- $ := first . }}
{{- $options := last . }}
{{- if $.Values.rbac.create }}
{{- $kind := ternary "ClusterRole" "Role" (empty $options.namespace) }}
{{- $metadata := include "azdisk.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  {{- $options.rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ (fromYaml $metadata).metadata.name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $options.account }}, namespace: {{ $options.accountNamespace | default $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
