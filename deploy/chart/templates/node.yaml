{{- $node := .Values.node }}
{{- $sidecars := .Values.sidecars }}
{{- $this := list . "node" }}
{{- $pluginDir := printf "%s/plugins/%s" $node.kubeletDir .Values.driverName }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "azdisk.metadata" $this }}
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $node.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "azdisk.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "azdisk.selector" $this | nindent 8 }}
        {{- include "azdisk.items" (list $node.podLabels 8) }}
      annotations:
        kubectl.kubernetes.io/default-container: azdisk
        {{- include "azdisk.items" (list $node.podAnnotations 8) }}
    spec:
      serviceAccountName: {{ .Release.Name }}-node
      # Instance metadata may be closed to pod networks.
      hostNetwork: true
      hostPID: {{ $node.hostPID }}
      terminationGracePeriodSeconds: {{ int $node.terminationGracePeriodSeconds }}
      {{- include "azdisk.placement" (list . $node) | nindent 6 }}
      tolerations:
        {{- toYaml $node.tolerations | nindent 8 }}
      {{- with $node.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsUser: 0
      # As a native sidecar it outlasts the plugin. Once it stops, the kubelet can unmount nothing.
      initContainers:
        - name: registrar
          restartPolicy: Always
          {{- include "azdisk.sidecar" (list . $sidecars.registrar) | nindent 10 }}
            - --kubelet-registration-path={{ $pluginDir }}/csi.sock
            - --http-endpoint=127.0.0.1:{{ int $node.registrarPort }}
            {{- include "azdisk.items" (list $sidecars.registrar.extraArgs 12) }}
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: {{ int $node.registrarPort }}}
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
            - --drivername={{ .Values.driverName }}
            - --v={{ int .Values.logLevel }}
            - --metrics-address=:{{ int $node.port }}
            - --nodeid=$(KUBE_NODE_NAME)
            - --cloud-config-secret-name=
            - --volume-attach-limit={{ int $node.volumeAttachLimit }}
            - --reserved-data-disk-slot-num={{ int $node.reservedDataDiskSlots }}
            - --remove-not-ready-taint={{ $node.removeStartupTaint }}
            - --enable-perf-optimization
            - --health-check-interval={{ int .Values.healthCheckSeconds }}s
            {{- if .Values.snapshotMetadata.enabled }}
            - --enable-snapshot-metadata
            {{- end }}
            {{- include "azdisk.items" (list $node.extraArgs 12) }}
          env:
            - {name: KUBE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "azdisk.items" (list $node.extraEnv 12) }}
          ports:
            - {name: metrics, containerPort: {{ int $node.port }}}
          lifecycle:
            preStop:
              exec:
                command: [/azdisk-csi, --pre-stop-hook, --drivername={{ .Values.driverName }}]
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: {{ int $node.livenessPort }}}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $node.resources | nindent 12 }}
          securityContext:
            privileged: true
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
            - --http-endpoint=127.0.0.1:{{ int $node.livenessPort }}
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
