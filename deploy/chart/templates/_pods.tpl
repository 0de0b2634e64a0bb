{{/* A list's items, if it has any. Takes (list items indent). */}}
{{- define "azdisk.items" -}}
{{- with first . }}{{ toYaml . | nindent (last $) }}{{ end }}
{{- end }}

{{/* Puts the mirror in place of an image's registry, or before a name that has none. Takes (list $ image). */}}
{{- define "azdisk.mirrored" -}}
{{- $image := last . }}
{{- with (first .).Values.global.imageRegistry }}
{{- $mirror := printf "%s/" (trimSuffix "/" .) }}
{{- if not (hasPrefix $mirror $image) }}{{ $image = print $mirror (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $image "") }}{{ end }}
{{- end }}
{{- quote $image }}
{{- end }}

{{- define "azdisk.image" -}}
{{- $image := .Values.image }}
{{- /* YAML reads a tag of digits as a float, which would be printed with an exponent. */}}
{{- $tag := ternary $image.tag (int64 $image.tag) (kindIs "string" $image.tag) | toString }}
{{- $name := $image.repository | default "azdisk-csi" }}
{{- if or $tag (not $image.digest) }}{{ $name = printf "%s:%s" $name ($tag | default .Chart.AppVersion) }}{{ end }}
{{- with $image.digest }}{{ $name = printf "%s@%s" $name . }}{{ end }}
{{- include "azdisk.mirrored" (list . $name) }}
{{- end }}

{{/* A container's whole environment. Takes (list $ variables). Of two with one name, the later stands. */}}
{{- define "azdisk.env" -}}
{{- $values := (first .).Values }}
{{- $all := list }}
{{- with $values.proxy }}
{{- if .httpProxy }}{{ $all = append $all (dict "name" "HTTP_PROXY" "value" .httpProxy) }}{{ end }}
{{- if .httpsProxy }}{{ $all = append $all (dict "name" "HTTPS_PROXY" "value" .httpsProxy) }}{{ end }}
{{- if $all }}{{ $all = append $all (dict "name" "NO_PROXY" "value" (list "$(KUBERNETES_SERVICE_HOST)" .noProxy | compact | join ",")) }}{{ end }}
{{- end }}
{{- $env := list }}
{{- $seen := dict }}
{{- range concat $all $values.env (last .) | reverse }}
{{- if not (hasKey $seen .name) }}{{ $env = prepend $env . }}{{ $_ := set $seen .name true }}{{ end }}
{{- end }}
{{- with $env -}}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every sidecar has, ending in its arguments. Takes (list $ values). */}}
{{- define "azdisk.sidecar" -}}
{{- $ := first . }}
{{- $sidecar := last . -}}
image: {{ include "azdisk.mirrored" (list $ $sidecar.image) }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
resources: {{ toJson $sidecar.resources }}
securityContext: {{ mergeOverwrite dict (deepCopy $.Values.securityContext) ($sidecar.securityContext | default dict) | toJson }}
{{- with include "azdisk.env" (list $ ($sidecar.extraEnv | default list)) }}
{{ . }}
{{- end }}
args:
  - --csi-address=/csi/csi.sock
  - --v=2
{{- end }}

{{/* A pod template's metadata. Takes (list $ component values annotations). */}}
{{- define "azdisk.podMetadata" -}}
{{- $ := first . }}
{{- $values := index . 2 -}}
metadata:
  labels:
    {{- include "azdisk.labels" (list $ (index . 1) $values.podLabels) | nindent 4 }}
  annotations:
    {{- mergeOverwrite (dict "kubectl.kubernetes.io/default-container" "azdisk") $.Values.commonAnnotations (last .) $values.podAnnotations | toYaml | nindent 4 }}
{{- end }}

{{/* Where a component's pods may run. Takes (list $ values nodeLabels). */}}
{{- define "azdisk.placement" -}}
{{- $ := first . }}
{{- $values := index . 1 -}}
priorityClassName: {{ quote $values.priorityClassName }}
nodeSelector:
  {{- mergeOverwrite dict $values.nodeSelector (last .) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with $values.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- $secrets := list }}
{{- range concat ($.Values.global.imagePullSecrets | default list) $.Values.imagePullSecrets }}
{{- $secrets = append $secrets (ternary (dict "name" .) . (kindIs "string" .)) }}
{{- end }}
{{- with uniq $secrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}
