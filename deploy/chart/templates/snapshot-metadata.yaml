{{- include "azdisk.checks" . }}
{{- if .Values.snapshotMetadata.enabled }}
{{- $metadata := .Values.snapshotMetadata }}
{{- $port := dict }}
{{- range list "port" "healthPort" "metricsPort" }}
{{- $_ := set $port . (include "azdisk.port" (list $ (get $metadata .))) }}
{{- end }}
{{- /* A pod of its own: beside a standby controller the sidecar refuses calls, and a Service could not avoid it. */}}
apiVersion: apps/v1
kind: Deployment
{{ include "azdisk.metadata" (list . "snapshot-metadata" (pick .Values.controller "labels" "annotations")) }}
spec:
  # One process counts the grants of access, of which Azure allows few.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "azdisk.selector" (list . "snapshot-metadata") | nindent 6 }}
  template:
    {{- include "azdisk.signedInPod" (list . "snapshot-metadata") | nindent 4 }}
        {{- with $metadata.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- else }}
        - {name: tls, emptyDir: {medium: Memory}}
        {{- end }}
      containers:
        - name: azdisk
          {{- $mounts := ternary (list (dict "name" "tls" "mountPath" "/tls")) list (empty $metadata.tls.secretName) }}
          {{- include "azdisk.signedInPlugin" (list . $metadata.resources $mounts) | nindent 10 }}
            - --metrics-address=:{{ $port.metricsPort }}
            - --snapshot-metadata-only
            {{- if not $metadata.tls.secretName }}
            - --snapshot-metadata-host={{ include "azdisk.name" . }}-snapshot-metadata.{{ .Release.Namespace }}.svc
            {{- end }}
            {{- include "azdisk.items" (list .Values.controller.extraArgs 12) }}
          ports:
            - {name: metrics, containerPort: {{ $port.metricsPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
        - name: snapshot-metadata
          {{- include "azdisk.sidecar" (list . .Values.sidecars.snapshotMetadata) | nindent 10 }}
            - --port={{ $port.port }}
            - --http-endpoint=:{{ $port.healthPort }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- include "azdisk.items" (list .Values.sidecars.snapshotMetadata.extraArgs 12) }}
          ports:
            - {name: grpc, containerPort: {{ $port.port }}}
            - {name: health, containerPort: {{ $port.healthPort }}}
          readinessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: tls, mountPath: /tls, readOnly: true}
{{- end }}
