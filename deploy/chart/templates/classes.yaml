{{- include "azdisk.checks" . }}
{{- /* A trial's classes are its own, and never the default, whatever values it shares with the later install. */}}
{{- $trial := not (empty .Values.trial.nodeLabels) }}
{{- $suffix := ternary "-trial" "" $trial }}
{{- range $name, $class := merge (deepCopy .Values.storageClasses) (ternary (dict "azdisk" dict) dict $trial) }}
{{- $annotations := deepCopy ($class.annotations | default dict) }}
{{- if and $class.default (not $trial) }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}{{ end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "azdisk.metadata" (list $ "class" (dict "name" (print $name $suffix) "namespace" "" "labels" $class.labels "annotations" $annotations)) }}
provisioner: {{ include "azdisk.driver" $ }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "WaitForFirstConsumer" }}
{{- with $class.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with $class.allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- include "azdisk.parameters" $class }}
{{- end }}
{{- $kinds := list (list "snapshot" "VolumeSnapshotClass" .Values.snapshotClasses) }}
{{- if .Capabilities.APIVersions.Has "groupsnapshot.storage.k8s.io/v1" }}
{{- $kinds = append $kinds (list "groupsnapshot" "VolumeGroupSnapshotClass" .Values.groupSnapshotClasses) }}
{{- else if .Values.groupSnapshotClasses }}
---
# groupSnapshotClasses are left out: the cluster lacks their CRD. If it has it, give `helm template` --api-versions groupsnapshot.storage.k8s.io/v1.
{{- end }}
{{- range $kind := $kinds }}
{{- range $name, $class := last $kind }}
{{- $annotations := deepCopy ($class.annotations | default dict) }}
{{- if and $class.default (not $trial) }}{{ $_ := set $annotations (print (first $kind) ".storage.kubernetes.io/is-default-class") "true" }}{{ end }}
---
apiVersion: {{ first $kind }}.storage.k8s.io/v1
kind: {{ index $kind 1 }}
{{ include "azdisk.metadata" (list $ "class" (dict "name" (print $name $suffix) "namespace" "" "labels" $class.labels "annotations" $annotations)) }}
driver: {{ include "azdisk.driver" $ }}
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- include "azdisk.parameters" $class }}
{{- end }}
{{- end }}

{{- /* Class parameters are strings, however the values file spells them. */}}
{{- define "azdisk.parameters" -}}
{{- with .parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
