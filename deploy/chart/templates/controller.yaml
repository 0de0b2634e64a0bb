{{- include "azdisk.checks" . }}
{{- $controller := .Values.controller }}
{{- $sidecars := .Values.sidecars }}
{{- $selector := include "azdisk.selector" (list . "controller") }}
{{- $port := include "azdisk.port" (list . $controller.port) }}
{{- $securePort := include "azdisk.port" (list . $controller.securePort) }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "azdisk.metadata" (list . "controller" (pick $controller "labels" "annotations")) }}
spec:
  replicas: {{ int $controller.replicas }}
  serviceName: {{ include "azdisk.name" . }}-controller
  podManagementPolicy: Parallel
  {{- if include "azdisk.hostNetwork" . }}
  # On a shared node the other replica answers this one's probes, so it must first show that it stays up.
  minReadySeconds: 10
  {{- end }}
  {{- with $controller.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    {{- include "azdisk.signedInPod" (list . "controller") | nindent 4 }}
      topologySpreadConstraints:
        {{- range $controller.topologySpreadConstraints }}
        - {{ merge (deepCopy .) (ternary dict (dict "labelSelector" (dict "matchLabels" (fromYaml $selector))) (hasKey . "labelSelector")) | toJson }}
        {{- end }}
      containers:
        - name: azdisk
          {{- include "azdisk.signedInPlugin" (list . $controller.resources list) | nindent 10 }}
            - --metrics-address=:{{ $port }}
            - --secure-metrics-address=:{{ $securePort }}
            - --leader-election
            - --leader-election-namespace={{ .Release.Namespace }}
            - --leader-election-pod=$(POD_NAME)
            - --health-check-interval={{ int .Values.healthCheckSeconds }}s
            - --report={{ not (empty .Values.healthCheckSeconds) }}
            {{- with (.Values.recycleBin).keepDeletedFor }}
            - --keep-deleted-for={{ . }}
            {{- end }}
            {{- if .Values.failover.enabled }}
            - --failover={{ ternary "report" "on" .Values.failover.reportOnly }}
            - --failover-max-nodes={{ int .Values.failover.maxNodes }}
            {{- end }}
            {{- if .Values.groupSnapshots.enabled }}
            - --enable-group-snapshots
            {{- end }}
            {{- if .Values.snapshotMetadata.enabled }}
            - --enable-snapshot-metadata
            {{- end }}
            {{- include "azdisk.items" (list $controller.extraArgs 12) }}
          {{- /* On the host's network a declared port would keep a second replica off the only node, and so block every upgrade. */}}
          {{- if not (include "azdisk.hostNetwork" .) }}
          ports:
            - {name: metrics, containerPort: {{ $port }}}
            - {name: secure-metrics, containerPort: {{ $securePort }}}
          {{- end }}
          # Neither depends on Azure, and a standby passes both.
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $port }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: {{ $port }}}
            periodSeconds: 5
            timeoutSeconds: 5
        # The sidecars elect no leaders of their own: a standby's plugin keeps them waiting.
        - name: provisioner
          {{- include "azdisk.sidecar" (list . $sidecars.provisioner) | nindent 10 }}
            - --timeout=120s
            - --worker-threads=100
            - --extra-create-metadata
            - --strict-topology
            - --kube-api-qps=50
            - --kube-api-burst=100
            {{- include "azdisk.items" (list $sidecars.provisioner.extraArgs 12) }}
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: attacher
          {{- include "azdisk.sidecar" (list . $sidecars.attacher) | nindent 10 }}
            - --timeout=600s
            - --worker-threads=1000
            - --kube-api-qps=200
            - --kube-api-burst=400
            {{- include "azdisk.items" (list $sidecars.attacher.extraArgs 12) }}
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: resizer
          {{- include "azdisk.sidecar" (list . $sidecars.resizer) | nindent 10 }}
            - --timeout=240s
            - --handle-volume-inuse-error=false
            - --retry-interval-max=1m
            {{- include "azdisk.items" (list $sidecars.resizer.extraArgs 12) }}
          volumeMounts: [{name: socket, mountPath: /csi}]
        {{- if .Values.snapshots.enabled }}
        - name: snapshotter
          {{- include "azdisk.sidecar" (list . $sidecars.snapshotter) | nindent 10 }}
            - --timeout=300s
            - --worker-threads=100
            - --extra-create-metadata
            - --kube-api-qps=50
            - --kube-api-burst=100
            - --feature-gates=CSIVolumeGroupSnapshot={{ not (empty .Values.groupSnapshots.enabled) }}
            {{- if .Values.groupSnapshots.enabled }}
            {{- /* As a group becomes ready, the snapshot controller resets its members to their first status. Only a resync mends that. */}}
            - --resync-period=1m
            {{- end }}
            {{- include "azdisk.items" (list $sidecars.snapshotter.extraArgs 12) }}
          volumeMounts: [{name: socket, mountPath: /csi}]
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "azdisk.metadata" (list . "controller" dict) }}
spec:
  clusterIP: None
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $port }}}
{{- with $controller.podDisruptionBudget }}
{{- if .enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "azdisk.metadata" (list $ "controller" dict) }}
spec:
  {{- if hasKey . "minAvailable" }}
  minAvailable: {{ toJson .minAvailable }}
  {{- else }}
  maxUnavailable: {{ toJson .maxUnavailable }}
  {{- end }}
  unhealthyPodEvictionPolicy: {{ .unhealthyPodEvictionPolicy }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
