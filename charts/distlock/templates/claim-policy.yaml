{{- /* Ending a pod's hold makes the operator delete the pod, so it takes the right to do that. */}}
{{- if .Values.policies.tenancy }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: claims.distlock.dev
  labels: {{- include "distlock.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [distlock.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [lockclaims]
  variables:
    - name: claim
      expression: "object != null ? object : oldObject"
  validations:
    - expression: >-
        !has(variables.claim.spec.pod) || authorizer.group('').resource('pods')
        .namespace(request.namespace).name(variables.claim.spec.pod.name).check('delete').allowed()
      message: you may not delete the pod that this claim is for, so you may not change or delete its claim; ask for the right to delete that pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: claims.distlock.dev
  labels: {{- include "distlock.labels" . | nindent 4 }}
spec:
  policyName: claims.distlock.dev
  validationActions: [Deny]
{{- end }}
