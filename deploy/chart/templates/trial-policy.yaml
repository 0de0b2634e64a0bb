{{- include "azdisk.checks" . }}
{{- with .Values.trial.nodeLabels }}
{{- $metadata := include "azdisk.metadata" (list $ "pool" (dict "namespace" "")) }}
# Upstream writes a VM's whole list of disks from its cache, and would detach ours. So it gets no attachment to our nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [volumeattachments]}
  validations:
    - expression: object.spec.attacher != 'disk.csi.azure.com' || object.spec.nodeName != params.metadata.name
      reason: Forbidden
      message: this node is kept for the trial of azdisk, and takes no volume of disk.csi.azure.com; run the pod on another node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ include "azdisk.name" $ }}-pool
  validationActions: [Deny]
  paramRef:
    selector: {matchLabels: {{ toJson . }}}
    parameterNotFoundAction: Allow
{{- end }}
