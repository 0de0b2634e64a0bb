{{- include "azdisk.checks" . }}
{{- $node := .Values.node }}
{{- $sidecars := .Values.sidecars }}
{{- $driver := include "azdisk.driver" . }}
{{- $pluginDir := printf "%s/plugins/%s" $node.kubeletDir $driver }}
{{- $port := dict }}
{{- range list "port" "securePort" "livenessPort" "registrarPort" }}
{{- $_ := set $port . (include "azdisk.port" (list $ (get $node .))) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "azdisk.metadata" (list . "node" (set (pick $node "labels" "annotations") "namespace" (include "azdisk.nodeNamespace" .))) }}
spec:
  {{- with $node.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- else }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $node.maxUnavailable }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "azdisk.selector" (list . "node") | nindent 6 }}
  template:
    {{- include "azdisk.podMetadata" (list . "node" $node dict) | nindent 4 }}
    spec:
      serviceAccountName: {{ include "azdisk.nodeAccount" . | quote }}
      automountServiceAccountToken: true
      # Instance metadata may be closed to pod networks.
      hostNetwork: true
      hostPID: {{ $node.hostPID }}
      terminationGracePeriodSeconds: {{ int $node.terminationGracePeriodSeconds }}
      {{- include "azdisk.placement" (list . $node .Values.trial.nodeLabels) | nindent 6 }}
      tolerations: {{ toJson $node.tolerations }}
      securityContext: {{ toJson $node.podSecurityContext }}
      # As native sidecars they outlast the plugin. Once the registrar stops, the kubelet can unmount nothing.
      initContainers:
        {{- if .Values.groupSnapshots.enabled }}
        - name: thaw-guard
          restartPolicy: Always
          image: {{ include "azdisk.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --thaw-guard
            - --endpoint=unix:///csi/csi.sock
            {{- /* These may move the state directory. */}}
            {{- include "azdisk.items" (list $node.extraArgs 12) }}
          {{- with include "azdisk.env" (list . $node.extraEnv) }}
          {{- . | nindent 10 }}
          {{- end }}
          resources: {{ toJson .Values.groupSnapshots.thawGuard.resources }}
          securityContext: {{ toJson $node.securityContext }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: plugins, mountPath: {{ $node.kubeletDir }}/plugins, mountPropagation: HostToContainer}
            - {name: pods, mountPath: {{ $node.kubeletDir }}/pods, mountPropagation: HostToContainer}
            {{- include "azdisk.items" (list $node.extraVolumeMounts 12) }}
        {{- end }}
        - name: registrar
          restartPolicy: Always
          {{- include "azdisk.sidecar" (list . $sidecars.registrar) | nindent 10 }}
            - --kubelet-registration-path={{ $pluginDir }}/csi.sock
            - --http-endpoint=127.0.0.1:{{ $port.registrarPort }}
            {{- include "azdisk.items" (list $sidecars.registrar.extraArgs 12) }}
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: {{ $port.registrarPort }}}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 5
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      containers:
        - name: azdisk
          image: {{ include "azdisk.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --endpoint=unix:///csi/csi.sock
            - --drivername={{ $driver }}
            - --v={{ int .Values.logLevel }}
            - --metrics-address=:{{ $port.port }}
            - --secure-metrics-address=:{{ $port.securePort }}
            - --nodeid=$(KUBE_NODE_NAME)
            - --cloud-config-secret-name=
            - --volume-attach-limit={{ int $node.volumeAttachLimit }}
            - --reserved-data-disk-slot-num={{ int $node.reservedDataDiskSlots }}
            - --remove-not-ready-taint={{ $node.removeStartupTaint }}
            - --enable-perf-optimization
            - --health-check-interval={{ int .Values.healthCheckSeconds }}s
            - --report={{ not (empty .Values.healthCheckSeconds) }}
            {{- if .Values.groupSnapshots.enabled }}
            - --enable-group-snapshots
            - --freeze-limit={{ int .Values.groupSnapshots.freezeLimitSeconds }}s
            {{- end }}
            {{- if .Values.snapshotMetadata.enabled }}
            - --enable-snapshot-metadata
            {{- end }}
            {{- include "azdisk.items" (list $node.extraArgs 12) }}
          {{- $nodeName := dict "name" "KUBE_NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")) }}
          {{- include "azdisk.env" (list . (prepend $node.extraEnv $nodeName)) | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ $port.port }}}
            - {name: secure-metrics, containerPort: {{ $port.securePort }}}
          lifecycle:
            preStop:
              exec:
                command: [/azdisk-csi, --pre-stop-hook, --drivername={{ $driver }}]
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: {{ $port.livenessPort }}}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $node.resources }}
          securityContext: {{ toJson $node.securityContext }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: plugins, mountPath: {{ $node.kubeletDir }}/plugins, mountPropagation: Bidirectional}
            - {name: pods, mountPath: {{ $node.kubeletDir }}/pods, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            {{- if .Values.csiDriver.seLinuxMount }}
            # Without these, mount drops a context.
            - {name: selinux-config, mountPath: /etc/selinux, readOnly: true}
            - {name: selinux-fs, mountPath: /sys/fs/selinux}
            {{- end }}
            {{- include "azdisk.items" (list $node.extraVolumeMounts 12) }}
        - name: liveness-probe
          {{- include "azdisk.sidecar" (list . $sidecars.livenessProbe) | nindent 10 }}
            - --http-endpoint=127.0.0.1:{{ $port.livenessPort }}
            - --probe-timeout=10s
            {{- include "azdisk.items" (list $sidecars.livenessProbe.extraArgs 12) }}
          volumeMounts: [{name: socket, mountPath: /csi}]
      volumes:
        - {name: socket, hostPath: {path: {{ $pluginDir }}, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: {{ $node.kubeletDir }}/plugins_registry, type: Directory}}
        - {name: plugins, hostPath: {path: {{ $node.kubeletDir }}/plugins, type: Directory}}
        - {name: pods, hostPath: {path: {{ $node.kubeletDir }}/pods, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        {{- if .Values.csiDriver.seLinuxMount }}
        - {name: selinux-config, hostPath: {path: /etc/selinux, type: Directory}}
        - {name: selinux-fs, hostPath: {path: /sys/fs/selinux, type: Directory}}
        {{- end }}
        {{- include "azdisk.items" (list $node.extraVolumes 8) }}
