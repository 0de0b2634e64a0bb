{{/* Stops with a message on what the schema cannot see, or cannot explain. Each template includes it first, since any of them may be the first to render. */}}
{{- define "azdisk.checks" -}}
{{- if not (or (hasKey .Values "trial") (hasKey .Values "onlyDiskDriver")) }}
{{- fail "these values lack this chart's new defaults: upgrade with --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
{{- include "azdisk.checkUpstreamValues" . }}
{{- $keys := .Files.Get "files/empty-keys.yaml" | fromYaml }}
{{- $_ := merge .Values $keys.empty }}
{{- range $keys.refused }}
{{- if not (include "azdisk.isSet" (list $.Values .)) }}
{{- fail (printf "%s has no value: in a values file, an empty key deletes its defaults. Take that line out, or give it a value" .) }}
{{- end }}
{{- end }}
{{- range keys .Values.azure.extraConfig }}
{{- if has (lower .) (list "aadclientsecret" "aadclientcertpassword") }}
{{- fail (printf "azure.extraConfig.%s would be stored in a ConfigMap: keep that azure.json in a Secret, and set cloudConfig.secretName" .) }}
{{- end }}
{{- end }}
{{- include "azdisk.checkLogin" .Values }}
{{- include "azdisk.checkPool" . }}
{{- if and .Values.groupSnapshots.enabled (not .Values.snapshots.enabled) }}
{{- fail "groupSnapshots.enabled needs the snapshotter: set snapshots.enabled too" }}
{{- end }}
{{- if and .Values.groupSnapshots.enabled (not .Values.groupSnapshots.freezeLimitSeconds) }}
{{- fail "groupSnapshots.freezeLimitSeconds has no value: give it one, such as 10" }}
{{- end }}
{{- if and .Values.groupSnapshotClasses (not .Values.groupSnapshots.enabled) }}
{{- fail "groupSnapshotClasses would serve nothing: set groupSnapshots.enabled too" }}
{{- end }}
{{- if not (or .Values.image.repository .Values.global.imageRegistry) }}
{{- fail "image.repository is required: build the Dockerfile and push it to your registry" }}
{{- end }}
{{- with .Values.privateCA }}
{{- if and .pem .configMap }}{{ fail "set privateCA.pem or privateCA.configMap, not both" }}{{ end }}
{{- if and .pem (not (contains "-----BEGIN CERTIFICATE-----" .pem)) }}
{{- fail "privateCA.pem holds no PEM certificate: give the file's content, as with --set-file, in UTF-8" }}
{{- end }}
{{- if contains "PRIVATE KEY" .pem }}{{ fail "privateCA.pem holds a private key: give only the certificate" }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list values path). */}}
{{- define "azdisk.isSet" -}}
{{- $value := first . }}
{{- range splitList "." (last .) }}
{{- if and (kindIs "map" $value) (hasKey $value .) }}{{ $value = get $value . }}{{ else }}{{ $value = (dict).absent }}{{ end }}
{{- end }}
{{- if not (kindIs "invalid" $value) }}true{{ end }}
{{- end }}

{{- define "azdisk.checkUpstreamValues" -}}
{{- $found := list }}
{{- range $path, $ours := .Files.Get "files/upstream-values.yaml" | fromYaml }}
{{- if include "azdisk.isSet" (list $.Values $path) }}{{ $found = append $found (printf "%s: %s" $path $ours) }}{{ end }}
{{- end }}
{{- with $found }}
{{- fail (printf "these are values of upstream's chart. Here, in place of each (see docs/reference/chart.md):\n  %s" (join "\n  " .)) }}
{{- end }}
{{- end }}

{{- define "azdisk.checkLogin" -}}
{{- $elsewhere := or .cloudConfig.secretName .cloudConfig.hostPath }}
{{- $mounted := false }}
{{- range concat .env .controller.extraEnv }}{{ if eq .name "AZURE_CREDENTIAL_FILE" }}{{ $mounted = true }}{{ end }}{{ end }}
{{- range .controller.extraVolumeMounts }}{{ if regexMatch "^/etc/kubernetes(/|/azure.json)?$" (toString .mountPath) }}{{ $mounted = true }}{{ end }}{{ end }}
{{- if not (or .workloadIdentity.clientID $elsewhere $mounted) }}
{{- fail "name the controller's login to Azure: workloadIdentity.clientID (on AKS, and wherever you can), cloudConfig.secretName for a Secret that holds azure.json, or cloudConfig.hostPath for the node's own file. See docs/guides/install.md" }}
{{- end }}
{{- if or .azure.subscriptionID .azure.resourceGroup .azure.location .azure.extraConfig (not (or $elsewhere $mounted)) }}
{{- if or $elsewhere $mounted }}
{{- fail "the azure.* values make an azure.json, and these values name another: remove one of the two" }}
{{- end }}
{{- if not (and .workloadIdentity.tenantID .azure.subscriptionID .azure.resourceGroup .azure.location) }}
{{- fail "workload identity also needs workloadIdentity.tenantID, azure.subscriptionID, azure.resourceGroup (that of the nodes) and azure.location. See docs/guides/install.md" }}
{{- end }}
{{- end }}
{{- end }}

{{- define "azdisk.checkPool" -}}
{{- $pool := .Values.trial.nodeLabels }}
{{- if and (ne .Values.driverName "disk.csi.azure.com") (not $pool) (not .Values.onlyDiskDriver) }}
{{- fail "beside another driver of Azure disks, azdisk needs nodes of its own, since that driver can detach its disks: set trial.nodeLabels (see docs/guides/trial.md), or onlyDiskDriver=true if the cluster has no other" }}
{{- end }}
{{- if $pool }}
{{- $inPool := dict }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $node := .metadata }}
{{- $_ := set $inPool $node.name true }}
{{- range $key, $value := $pool }}{{ if ne (get ($node.labels | default dict) $key) $value }}{{ $_ := unset $inPool $node.name }}{{ end }}{{ end }}
{{- end }}
{{- range (lookup "storage.k8s.io/v1" "VolumeAttachment" "" "").items }}
{{- if and (eq .spec.attacher "disk.csi.azure.com") (hasKey $inPool .spec.nodeName) }}
{{- fail (printf "node %s of the trial's pool has a volume of disk.csi.azure.com, which could detach azdisk's disks there: drain that node first" .spec.nodeName) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
