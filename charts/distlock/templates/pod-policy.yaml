{{- /* An update is judged only by what it changes, so a pod that was admitted can always be finished and deleted. */}}
{{- if .Values.policies.pods }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pods.distlock.dev
  labels: {{- include "distlock.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods]
  matchConditions:
    - name: names-a-lock-or-is-created-with-the-gate
      expression: >-
        object.metadata.?labels[?'distlock.dev/lock'].hasValue() ||
        oldObject == null && object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'distlock.dev/lock')
  variables:
    - name: isNew
      expression: oldObject == null
    - name: lock
      expression: object.metadata.?labels[?'distlock.dev/lock']
    {{- range list "mode" "priority" "until" }}
    - name: {{ . }}
      expression: object.metadata.?annotations[?'distlock.dev/{{ . }}']
    - name: {{ . }}IsSet
      expression: >-
        variables.{{ . }}.hasValue() &&
        (variables.isNew || variables.{{ . }} != oldObject.metadata.?annotations[?'distlock.dev/{{ . }}'])
    {{- end }}
  validations:
    - expression: variables.lock.hasValue()
      message: >-
        the scheduling gate distlock.dev/lock would never be removed: name a lock in the pod's label distlock.dev/lock
    - expression: >-
        !variables.isNew || variables.lock.orValue('').matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
      message: the label distlock.dev/lock must be the name of a DistributedLock
    # A sidecar is listed as an init container, but runs beside the others.
    - expression: >-
        !variables.isNew ||
        object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'distlock.dev/lock') ||
        object.spec.?initContainers.orValue([]).exists(container, container.?restartPolicy.orValue('') != 'Always')
      message: >-
        this pod has the label distlock.dev/lock but would start without the lock: add the scheduling gate
        distlock.dev/lock, or an init container that runs `distlock wait`
    - expression: variables.isNew || variables.lock == oldObject.metadata.?labels[?'distlock.dev/lock']
      message: the label distlock.dev/lock cannot be added to a pod or changed; set it in the template of a new pod
    - expression: "!variables.modeIsSet || variables.mode.value().trim().lowerAscii() in ['exclusive', 'shared']"
      message: the annotation distlock.dev/mode must be Exclusive or Shared
    - expression: >-
        !variables.priorityIsSet || variables.priority.value().trim().matches('^[-+]?[0-9]{1,10}$') &&
        int(variables.priority.value().trim()) >= -2147483648 && int(variables.priority.value().trim()) <= 2147483647
      message: the annotation distlock.dev/priority must be a whole number that fits 32 bits
    - expression: "!variables.untilIsSet || variables.until.value().trim().lowerAscii() == 'ready'"
      message: the annotation distlock.dev/until must be Ready, or be left out
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pods.distlock.dev
  labels: {{- include "distlock.labels" . | nindent 4 }}
spec:
  policyName: pods.distlock.dev
  validationActions: [Deny]
{{- end }}
