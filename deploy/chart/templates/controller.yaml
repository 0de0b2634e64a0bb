{{- $controller := .Values.controller }}
{{- $config := .Values.cloudConfig }}
{{- $sidecars := .Values.sidecars }}
{{- $this := list . "controller" }}
{{- if not (or $config.secretName $config.hostPath $controller.extraVolumes) }}
{{- fail "the controller needs azure.json: set cloudConfig.secretName or cloudConfig.hostPath" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "azdisk.metadata" $this }}
spec:
  replicas: {{ int $controller.replicas }}
  serviceName: {{ .Release.Name }}-controller
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "azdisk.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "azdisk.selector" $this | nindent 8 }}
        {{- if .Values.workloadIdentity.clientID }}
        azure.workload.identity/use: "true"
        {{- end }}
        {{- include "azdisk.items" (list $controller.podLabels 8) }}
      annotations:
        kubectl.kubernetes.io/default-container: azdisk
        {{- if .Values.workloadIdentity.clientID }}
        azure.workload.identity/skip-containers: provisioner;attacher;resizer;snapshotter
        {{- end }}
        {{- include "azdisk.items" (list $controller.podAnnotations 8) }}
    spec:
      serviceAccountName: {{ $controller.serviceAccount.name }}
      hostNetwork: {{ $controller.hostNetwork }}
      {{- include "azdisk.placement" (list . $controller) | nindent 6 }}
      tolerations:
        # The controller does not need the node plugin.
        - {key: {{ .Values.driverName }}/agent-not-ready, operator: Exists}
        {{- include "azdisk.items" (list $controller.tolerations 8) }}
      {{- with $controller.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "azdisk.selector" $this | nindent 14 }}
        {{- end }}
      securityContext:
        {{- if $config.hostPath }}
        runAsUser: 0
        {{- else }}
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
      containers:
        - name: azdisk
          image: {{ include "azdisk.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --endpoint=unix:///csi/csi.sock
            - --drivername={{ .Values.driverName }}
            - --v={{ int .Values.logLevel }}
            - --metrics-address=:{{ int $controller.port }}
            - --leader-election
            - --leader-election-namespace={{ .Release.Namespace }}
            - --leader-election-pod=$(POD_NAME)
            - --cloud-config-secret-name={{ $config.secretName }}
            - --cloud-config-secret-namespace={{ $config.secretNamespace }}
            - --allow-empty-cloud-config=false
            - --health-check-interval={{ int .Values.healthCheckSeconds }}s
            {{- if .Values.failover.enabled }}
            - --failover={{ ternary "report" "on" .Values.failover.reportOnly }}
            - --failover-max-nodes={{ int .Values.failover.maxNodes }}
            {{- end }}
            {{- if .Values.snapshotMetadata.enabled }}
            - --enable-snapshot-metadata
            {{- end }}
            {{- include "azdisk.items" (list $controller.extraArgs 12) }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- with $config.hostPath }}
            - {name: AZURE_CREDENTIAL_FILE, value: {{ quote . }}}
            {{- end }}
            {{- include "azdisk.items" (list $controller.extraEnv 12) }}
          ports:
            - {name: metrics, containerPort: {{ int $controller.port }}}
          # Neither depends on Azure, and a standby passes both.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          {{- include "azdisk.confined" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- with $config.hostPath }}
            - {name: cloud-config, mountPath: {{ dir . | quote }}, readOnly: true}
            {{- end }}
            {{- include "azdisk.items" (list $controller.extraVolumeMounts 12) }}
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
            - --feature-gates=CSIVolumeGroupSnapshot=false
            {{- include "azdisk.items" (list $sidecars.snapshotter.extraArgs 12) }}
          volumeMounts: [{name: socket, mountPath: /csi}]
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- with $config.hostPath }}
        - {name: cloud-config, hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- include "azdisk.items" (list $controller.extraVolumes 8) }}
---
apiVersion: v1
kind: Service
{{ include "azdisk.metadata" $this }}
spec:
  clusterIP: None
  selector:
    {{- include "azdisk.selector" $this | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int $controller.port }}, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "azdisk.metadata" $this }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "azdisk.selector" $this | nindent 6 }}
