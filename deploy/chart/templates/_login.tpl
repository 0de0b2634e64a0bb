{{/* What the controller and the snapshot-metadata pod share, since both sign in to Azure. */}}

{{/* The azure.json that the chart writes. It is empty if the values name another. */}}
{{- define "azdisk.ownConfig" -}}
{{- with .Values }}
{{- if and .workloadIdentity.clientID .azure.subscriptionID }}
{{- $config := dict
  "cloud" .azure.cloud "subscriptionId" .azure.subscriptionID "resourceGroup" .azure.resourceGroup "location" .azure.location
  "tenantId" .workloadIdentity.tenantID "aadClientId" .workloadIdentity.clientID }}
{{- mergeOverwrite $config .azure.extraConfig | toPrettyJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* Unless the values say, only the host's azure.json with no workload identity, which may name a managed identity. */}}
{{- define "azdisk.hostNetwork" -}}
{{- with .Values }}
{{- if kindIs "bool" .controller.hostNetwork }}{{ if .controller.hostNetwork }}true{{ end }}
{{- else if and .cloudConfig.hostPath (not .workloadIdentity.clientID) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The pod template down to its containers. Takes (list $ component). */}}
{{- define "azdisk.signedInPod" -}}
{{- $ := first . }}
{{- $controller := $.Values.controller }}
{{- $annotations := dict }}
{{- with print (include "azdisk.ownConfig" $) $.Values.privateCA.pem }}{{ $_ := set $annotations "checksum/config" (sha256sum .) }}{{ end }}
{{- include "azdisk.podMetadata" (list $ (last .) $controller $annotations) }}
spec:
  serviceAccountName: {{ include "azdisk.controllerAccount" $ | quote }}
  automountServiceAccountToken: true
  hostNetwork: {{ include "azdisk.hostNetwork" $ | default false }}
  {{- include "azdisk.placement" (list $ $controller dict) | nindent 2 }}
  tolerations:
    # It does not need the node plugin.
    - {key: {{ include "azdisk.driver" $ }}/agent-not-ready, operator: Exists}
    {{- include "azdisk.items" (list $controller.tolerations 4) }}
  {{- $context := $controller.podSecurityContext }}
  {{- if $.Values.cloudConfig.hostPath }}
  # The host's file is root's, and the sidecars must be the plugin's user to reach its socket.
  {{- $context = set (omit $context "runAsNonRoot" "runAsGroup") "runAsUser" 0 }}
  {{- end }}
  securityContext: {{ toJson $context }}
  volumes:
    - {name: socket, emptyDir: {}}
    {{- with $.Values.cloudConfig.hostPath }}
    - {name: cloud-config, hostPath: {path: {{ quote . }}, type: File}}
    {{- end }}
    {{- if include "azdisk.ownConfig" $ }}
    - {name: cloud-config, configMap: {name: {{ include "azdisk.name" $ }}-cloud-config}}
    {{- end }}
    {{- if $.Values.workloadIdentity.clientID }}
    - name: azure-identity-token
      projected:
        sources:
          - serviceAccountToken: {path: token, audience: {{ quote $.Values.workloadIdentity.audience }}, expirationSeconds: 3600}
    {{- end }}
    {{- with $.Values.privateCA }}
    {{- if or .pem .configMap }}
    - {name: private-ca, configMap: {name: {{ .configMap | default (printf "%s-private-ca" (include "azdisk.name" $)) | quote }}}}
    {{- end }}
    {{- end }}
    {{- include "azdisk.items" (list $controller.extraVolumes 4) }}
{{- end }}

{{/* The plugin's container, ending in its arguments. Takes (list $ resources mounts). */}}
{{- define "azdisk.signedInPlugin" -}}
{{- $ := first . }}
{{- $values := $.Values }}
{{- $env := list (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name"))) }}
{{- $mounts := prepend (last .) (dict "name" "socket" "mountPath" "/csi") }}
{{- with $values.cloudConfig.hostPath }}
{{- $env = append $env (dict "name" "AZURE_CREDENTIAL_FILE" "value" .) }}
{{- $mounts = append $mounts (dict "name" "cloud-config" "mountPath" . "readOnly" true) }}
{{- end }}
{{- if include "azdisk.ownConfig" $ }}
{{- $env = append $env (dict "name" "AZURE_CREDENTIAL_FILE" "value" "/etc/azdisk/config/azure.json") }}
{{- $mounts = append $mounts (dict "name" "cloud-config" "mountPath" "/etc/azdisk/config" "readOnly" true) }}
{{- end }}
{{- with $values.workloadIdentity }}
{{- if .clientID }}
{{- $env = concat $env (list (dict "name" "AZURE_CLIENT_ID" "value" .clientID) (dict "name" "AZURE_FEDERATED_TOKEN_FILE" "value" "/etc/azdisk/identity/token")) }}
{{- with .tenantID }}{{ $env = append $env (dict "name" "AZURE_TENANT_ID" "value" .) }}{{ end }}
{{- $mounts = append $mounts (dict "name" "azure-identity-token" "mountPath" "/etc/azdisk/identity" "readOnly" true) }}
{{- end }}
{{- end }}
{{- if or $values.privateCA.pem $values.privateCA.configMap }}
{{- $env = append $env (dict "name" "SSL_CERT_DIR" "value" "/etc/ssl/certs:/etc/azdisk/ca") }}
{{- $mounts = append $mounts (dict "name" "private-ca" "mountPath" "/etc/azdisk/ca" "readOnly" true) }}
{{- end -}}
image: {{ include "azdisk.image" $ }}
imagePullPolicy: {{ $values.image.pullPolicy }}
resources: {{ index . 1 | toJson }}
securityContext: {{ mergeOverwrite dict (deepCopy $values.securityContext) $values.controller.securityContext | toJson }}
{{ include "azdisk.env" (list $ (concat $env $values.controller.extraEnv)) }}
volumeMounts:
  {{- concat $mounts $values.controller.extraVolumeMounts | toYaml | nindent 2 }}
args:
  - --endpoint=unix:///csi/csi.sock
  - --drivername={{ include "azdisk.driver" $ }}
  - --v={{ int $values.logLevel }}
  - --cloud-config-secret-name={{ $values.cloudConfig.secretName }}
  - --cloud-config-secret-namespace={{ $values.cloudConfig.secretNamespace }}
  - --allow-empty-cloud-config=false
{{- end }}
