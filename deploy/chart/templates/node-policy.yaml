{{- include "azdisk.checks" . }}
{{- /* RBAC cannot say "its own". A pod's token names its node, and these policies hold each plugin to that. */}}
{{- if .Values.node.admissionPolicy }}
{{- range $resource := list "nodes" "csinodes" "events" }}
{{- $name := printf "%s-own-%s" (include "azdisk.name" $) $resource }}
{{- $metadata := include "azdisk.metadata" (list $ "node" (dict "name" $name "namespace" "")) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [{{ ternary "storage.k8s.io" "" (eq $resource "csinodes") | quote }}], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [{{ $resource }}]}
  matchConditions:
    - name: is-node-plugin
      expression: request.userInfo.username == 'system:serviceaccount:{{ include "azdisk.nodeNamespace" $ }}:{{ include "azdisk.nodeAccount" $ }}'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    {{- if eq $resource "nodes" }}
    - message: a node plugin may change only its own Node
      reason: Forbidden
      expression: object.metadata.name == variables.node
    - message: a node plugin may only remove its startup taint
      reason: Forbidden
      expression: >-
        {{- range list "metadata.?labels" "metadata.?annotations" "metadata.?finalizers" "metadata.?ownerReferences" "spec.?unschedulable" "spec.?providerID" "spec.?podCIDRs" "spec.?configSource" }}
        object.{{ . }} == oldObject.{{ . }} &&
        {{- end }}
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != '{{ include "azdisk.driver" $ }}/agent-not-ready')
    {{- else if eq $resource "csinodes" }}
    - message: a node plugin may change only its own report and answer
      reason: Forbidden
      expression: >-
        object.metadata.name == variables.node &&
        {{- range list "spec" "metadata.?labels" "metadata.?finalizers" "metadata.?ownerReferences" }}
        object.{{ . }} == oldObject.{{ . }} &&
        {{- end }}
        (object.metadata.?annotations.orValue({}).map(k, k) + oldObject.metadata.?annotations.orValue({}).map(k, k)).all(k,
        k in ['{{ include "azdisk.driver" $ }}/report', '{{ include "azdisk.driver" $ }}/freeze-answer'] || object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k])
    {{- else }}
    # Without dyn, the API server checks this against the other group's Event too, and warns.
    - message: a node plugin may write only events from its own node, about that node or a volume
      reason: Forbidden
      expression: >-
        variables.node != '' && dyn(object).?source.?host.orValue('') == variables.node &&
        (oldObject == null || dyn(oldObject).?source.?host.orValue('') == variables.node) &&
        (dyn(object).involvedObject.kind in ['PersistentVolume', 'PersistentVolumeClaim'] ||
        dyn(object).involvedObject.kind == 'Node' && dyn(object).involvedObject.name == variables.node)
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
