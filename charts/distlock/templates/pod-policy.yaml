{{- /* An update is judged only by what it changes, so a pod that was admitted can always be finished and deleted. */}}
{{- if .Values.policies.pods }}
{{- /* A character of one shell command. A continued line and a redirection such as 2>&1 do not end it. */}}
{{- $inCommand := `(\\\n|>&|[^;&|\n])` }}
{{- /* Any number of options. Every option of `distlock wait` takes a value, which may be a $(command). */}}
{{- $options := `((--[a-z-]+[=\s]|-[a-z])\s*(\$\([^)]*\)|\S)+\s+)*` }}
{{- $name := `[^-\s<>&|][^\s<>&|]*` }}
{{- /* With the label, these annotations say which locks a pod takes. */}}
{{- $naming := `['distlock.dev/namespace', 'distlock.dev/id', 'distlock.dev/also', 'distlock.dev/also-shared']` }}
{{- $known := list "namespace" "id" "also" "also-shared" "mode" "priority" "until" "timeout" "on-timeout" "waits" }}
{{- $known = concat $known (list "fencing-token" "fencing-tokens" "granted-to" "released" "waiting-since" "decided-at") | toJson }}
{{- $namespace := `[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?` }}
{{- $id := `[^\x00-\x1f\x7f-\x9f]+` }}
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
    - name: names-a-lock
      expression: >-
        object.metadata.?labels[?'distlock.dev/lock'].hasValue() ||
        oldObject == null && object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'distlock.dev/lock') ||
        oldObject == null && object.metadata.?annotations.orValue({}).exists(name, name.startsWith('distlock.dev/'))
  variables:
    - name: isNew
      expression: oldObject == null
    - name: lock
      expression: object.metadata.?labels[?'distlock.dev/lock']
    {{- range $variable, $name := dict "mode" "mode" "priority" "priority" "until" "until" "timeout" "timeout" "onTimeout" "on-timeout" }}
    - name: {{ $variable }}
      expression: object.metadata.?annotations[?'distlock.dev/{{ $name }}']
    - name: {{ $variable }}IsSet
      expression: >-
        variables.lock.hasValue() && variables.{{ $variable }}.hasValue() &&
        (variables.isNew || variables.{{ $variable }} != oldObject.metadata.?annotations[?'distlock.dev/{{ $name }}'])
    {{- end }}
    - name: unknownAnnotations
      expression: >-
        object.metadata.?annotations.orValue({}).filter(name, name.startsWith('distlock.dev/') &&
          !(name.substring(13) in {{ $known }}) && (variables.isNew || !oldObject.metadata.?annotations[?name].hasValue()))
    - name: lockNamespace
      expression: object.metadata.?annotations[?'distlock.dev/namespace'].orValue(request.namespace).trim()
    - name: id
      expression: object.metadata.?annotations[?'distlock.dev/id']
    - name: others
      expression: >-
        (object.metadata.?annotations[?'distlock.dev/also'].orValue('') + '\n' +
         object.metadata.?annotations[?'distlock.dev/also-shared'].orValue(''))
          .findAll(r'\S([^\n]*\S)?', 16)
    # Each with its namespace, so that two ways of writing one lock are the same.
    - name: locks
      expression: >-
        [variables.lockNamespace + '/' + variables.lock.orValue('') + variables.id.optMap(id, ':' + id).orValue('')] +
        variables.others.map(lock, lock.matches('^[^:]*/') ? lock : request.namespace + '/' + lock)
    # A sidecar is listed as an init container, but the other containers start without waiting for its end.
    - name: initContainersThatMayWait
      expression: >-
        object.spec.?initContainers.orValue([]).filter(container,
          container.?restartPolicy.orValue('') != 'Always' &&
          (container.?command.orValue([]) + container.?args.orValue([])).exists(word, word.contains('wait')))
    # The fields through which the downward API gives the lock's name.
    - name: lockFields
      expression: >-
        {{- range list "labels" "annotations" }}
        object.metadata.?{{ . }}.orValue({})
          .filter(key, object.metadata.{{ . }}[key] == variables.lock.value())
          .map(key, "metadata.{{ . }}['" + key + "']"){{ if eq . "labels" }} +{{ end }}
        {{- end }}
    # The two limits on size keep a pod with very long scripts within the API server's limit on an expression's cost.
    - name: initContainerWaits
      expression: |-
        variables.initContainersThatMayWait.exists(container,
          // With no command, the image's entrypoint runs. A policy cannot see it, so the arguments alone decide.
          (container.?command.orValue(['distlock']) + container.?args.orValue([]))
            .filter(word, size(word) <= 65536)
            .join(' ')
            // Each command that has the word, with the operator that follows it.
            .findAll(r'{{ $inCommand }}*wait\s{{ $inCommand }}*(&&?|\|\|\s*[\w:]+)?')
            .filter(command, size(command) <= 1024)
            // One that runs in the background, or whose failure is discarded, holds nothing back.
            .filter(command, !command.matches(r'([^&]&|\|\|\s*(true|:))$'))
            .map(command, command.split('#')[0].replace('\\', '').replace('"', '').replace("'", ''))
            .filter(command, !command.matches(r'(?s)(^|\s)(echo|printf)\s.*\swait\s'))
            // kubectl can wait only for a single lock that has a plain name in this namespace.
            .filter(command, !command.contains('jsonpath=') ||
              variables.locks == [request.namespace + '/' + variables.lock.value()])
            // The lock that it names. kubectl counts only if it waits for the pod's UID, as another holder may have its name.
            .map(command, command.matches(r'jsonpath=\{?\.status\.holders\[\?\(@\.podUID\s*==\s*\$')
              ? command.find(r'(?i)\s(dlock|distributedlocks?)(\.\S+\.dev)?(/|\s+){{ $name }}').find(r'[^\s/]+$')
              : command.find(r'\bdistlock\s+{{ $options }}wait\s+{{ $options }}(--\s+)?{{ $name }}').find(r'\S+$'))
            .exists(name, name.split(':')[0] in [variables.lock.value(), variables.lockNamespace + '/' + variables.lock.value()] ||
              name.startsWith('$') &&
              container.?env.orValue([]).exists(variable,
                name in ['$(' + variable.name + ')', '${' + variable.name + '}', '$' + variable.name] &&
                (variable.?value.orValue('') == variables.lock.value() ||
                 variable.?valueFrom.?fieldRef.?fieldPath.orValue('') in variables.lockFields))))
  validations:
    - expression: variables.lock.hasValue() || !{{ $naming }}.exists(name, object.metadata.?annotations[?name].hasValue())
      message: >-
        this pod names a lock in an annotation, but would start without it: name the first lock in the label
        distlock.dev/lock, and add the scheduling gate distlock.dev/lock
    - expression: >-
        variables.lock.hasValue() || !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'distlock.dev/lock')
      message: >-
        the scheduling gate distlock.dev/lock would never be removed: name a lock in the pod's label distlock.dev/lock
    - expression: >-
        !variables.isNew || variables.lock.orValue('a').matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
      message: the label distlock.dev/lock must be the name of a DistributedLock or a LockTemplate
    - expression: "!variables.isNew || variables.lockNamespace.matches('^{{ $namespace }}$')"
      message: the annotation distlock.dev/namespace must be the name of a namespace
    - expression: >-
        !variables.isNew || size(bytes(variables.id.orValue('a'))) <= 253 && variables.id.orValue('a').matches(r'^{{ $id }}$')
      message: the annotation distlock.dev/id must be 1 to 253 bytes of text, with no line break or other control character
    - expression: "!variables.isNew || size(variables.locks) <= 16"
      message: a pod takes at most 16 locks
    - expression: >-
        !variables.isNew || variables.others.all(lock,
          lock.matches(r'^({{ $namespace }}/)?[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?(:{{ $id }})?$') &&
          size(bytes(lock.find(':.*'))) <= 254)
      message: >-
        the annotations distlock.dev/also and distlock.dev/also-shared take one lock per line, each as
        [NAMESPACE/]NAME[:ID], with an ID of at most 253 bytes
    - expression: "!variables.isNew || variables.locks.all(lock, variables.locks.exists_one(other, other == lock))"
      message: this pod names a lock twice; name it once
    - expression: >-
        variables.isNew ||
        {{ $naming }}.all(name, object.metadata.?annotations[?name] == oldObject.metadata.?annotations[?name])
      message: the annotations that name a pod's locks cannot change; set them in the template of a new pod
    - expression: >-
        !variables.isNew || !variables.lock.hasValue() ||
        object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'distlock.dev/lock') ||
        object.metadata.?annotations[?'distlock.dev/waits'].orValue('') == 'true' ||
        variables.initContainerWaits
      message: >-
        this pod has the label distlock.dev/lock but would start without the lock: add the scheduling gate
        distlock.dev/lock, or an init container that runs `distlock wait` with that lock's name. If an init container
        waits for the lock in another way, say so with the annotation distlock.dev/waits: "true"
    - expression: variables.isNew || variables.lock == oldObject.metadata.?labels[?'distlock.dev/lock']
      message: the label distlock.dev/lock cannot be added to a pod or changed; set it in the template of a new pod
    - expression: "!variables.modeIsSet || variables.mode.value().trim().lowerAscii() in ['exclusive', 'shared']"
      message: the annotation distlock.dev/mode must be Exclusive or Shared
    - expression: >-
        !variables.priorityIsSet || variables.priority.value().trim().matches('^[-+]?[0-9]{1,10}$') &&
        int(variables.priority.value().trim()) >= -2147483648 && int(variables.priority.value().trim()) <= 2147483647
      message: the annotation distlock.dev/priority must be a whole number that fits 32 bits
    - expression: >-
        !variables.untilIsSet || variables.until.value().trim().lowerAscii() == 'ready' ||
        object.spec.containers.exists(container, variables.until.value().trim().lowerAscii() == 'container/' + container.name)
      message: the annotation distlock.dev/until must be Ready, or Container/NAME with the name of one of the pod's containers
    - expression: >-
        !variables.untilIsSet || variables.until.value().trim().lowerAscii() == 'ready' || object.spec.restartPolicy != 'Always'
      message: with restartPolicy Always, a container that ends is restarted; remove distlock.dev/until, or set it to Ready
    - expression: >-
        !variables.timeoutIsSet ||
        variables.timeout.value().trim().matches(r'^([0-9]{1,9}([.][0-9]+)?|([0-9]{1,9} ?(ms|s|m|h|d) ?)+)$')
      message: the annotation distlock.dev/timeout must be seconds, such as "90", or a duration, such as 10m or 1h30m
    - expression: "!variables.timeoutIsSet || object.spec.restartPolicy != 'Always'"
      message: >-
        a pod with restartPolicy Always cannot give up, as its controller would replace it at once; remove
        distlock.dev/timeout
    - expression: >-
        !variables.isNew || !variables.timeoutIsSet ||
        object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'distlock.dev/lock')
      message: >-
        distlock.dev/timeout works only with the scheduling gate distlock.dev/lock; in an init container, use
        `distlock wait --timeout`
    - expression: "!variables.onTimeoutIsSet || variables.onTimeout.value().trim().lowerAscii() in ['fail', 'skip']"
      message: the annotation distlock.dev/on-timeout must be Fail or Skip
    - expression: size(variables.unknownAnnotations) == 0
      messageExpression: "'distlock does not know the annotation ' + variables.unknownAnnotations[0] + '; correct it or remove it'"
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
