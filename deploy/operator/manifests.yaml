# Generated from charts/distlock. Do not edit it; patch it with kustomize.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: distlock
  namespace: "distlock-system"
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: distlock
      app.kubernetes.io/instance: "distlock"
      app.kubernetes.io/component: operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: distlock
  namespace: "distlock-system"
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: distlock
    app.kubernetes.io/name: distlock
    app.kubernetes.io/version: 0.2.0
  name: distlock-system:distlock
rules:
- apiGroups: [distlock.dev]
  resources: [distributedlocks]
  verbs: [get, list, watch, patch]
- apiGroups: [distlock.dev]
  resources: [lockclaims, locktemplates]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [distlock.dev]
  resources: [distributedlocks/status, lockclaims/status]
  verbs: [patch]
- apiGroups: [distlock.dev]
  resources: [distributedlocks, lockclaims]
  verbs: [create, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: distlock-contender
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [distlock.dev]
    resources: [distributedlocks, locktemplates]
    verbs: [get, list, watch]
  - apiGroups: [distlock.dev]
    resources: [lockclaims]
    verbs: [get, list, watch, create, patch, delete]
  # `distlock wait` reads its own pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: distlock-view
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [distlock.dev]
    resources: [distributedlocks, lockclaims, locktemplates]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: distlock-edit
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [distlock.dev]
    resources: [distributedlocks, lockclaims, locktemplates]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: distlock
    app.kubernetes.io/name: distlock
    app.kubernetes.io/version: 0.2.0
  name: distlock-system:distlock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "distlock-system:distlock"
subjects:
  - kind: ServiceAccount
    name: distlock
    namespace: "distlock-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: distlock
    app.kubernetes.io/name: distlock
    app.kubernetes.io/version: 0.2.0
  name: distlock-election
  namespace: distlock-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: distlock
    app.kubernetes.io/name: distlock
    app.kubernetes.io/version: 0.2.0
  name: distlock-election
  namespace: distlock-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "distlock-election"
subjects:
  - kind: ServiceAccount
    name: distlock
    namespace: "distlock-system"
---
apiVersion: v1
kind: Service
metadata:
  name: distlock-metrics
  namespace: "distlock-system"
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/component: operator
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distlock
  namespace: "distlock-system"
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: distlock
      app.kubernetes.io/instance: "distlock"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: distlock
        app.kubernetes.io/name: distlock
    spec:
      serviceAccountName: distlock
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: distlock
                    app.kubernetes.io/instance: "distlock"
                    app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "distlock:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --log-format=text
          env:
            - name: RUST_LOG
              value: info
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: distlock-system.distlock-heartbeats
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  priorityLevelConfiguration:
    name: distlock-system.distlock-heartbeats
  matchingPrecedence: 1100
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: Group
          group:
            name: system:authenticated
      resourceRules:
        - apiGroups: [distlock.dev]
          resources: [lockclaims]
          verbs: [get, watch, patch]
          namespaces: ["*"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: distlock-system.distlock-operator
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  priorityLevelConfiguration:
    name: distlock-system.distlock-operator
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: distlock
            namespace: "distlock-system"
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: distlock-system.distlock-heartbeats
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing:
        queues: 64
        handSize: 6
        queueLengthLimit: 200
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: distlock-system.distlock-operator
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing:
        queues: 64
        handSize: 6
        queueLengthLimit: 200
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: claims.distlock.dev
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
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
kind: ValidatingAdmissionPolicy
metadata:
  name: pods.distlock.dev
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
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
    - name: mode
      expression: object.metadata.?annotations[?'distlock.dev/mode']
    - name: modeIsSet
      expression: >-
        variables.lock.hasValue() && variables.mode.hasValue() &&
        (variables.isNew || variables.mode != oldObject.metadata.?annotations[?'distlock.dev/mode'])
    - name: onTimeout
      expression: object.metadata.?annotations[?'distlock.dev/on-timeout']
    - name: onTimeoutIsSet
      expression: >-
        variables.lock.hasValue() && variables.onTimeout.hasValue() &&
        (variables.isNew || variables.onTimeout != oldObject.metadata.?annotations[?'distlock.dev/on-timeout'])
    - name: priority
      expression: object.metadata.?annotations[?'distlock.dev/priority']
    - name: priorityIsSet
      expression: >-
        variables.lock.hasValue() && variables.priority.hasValue() &&
        (variables.isNew || variables.priority != oldObject.metadata.?annotations[?'distlock.dev/priority'])
    - name: timeout
      expression: object.metadata.?annotations[?'distlock.dev/timeout']
    - name: timeoutIsSet
      expression: >-
        variables.lock.hasValue() && variables.timeout.hasValue() &&
        (variables.isNew || variables.timeout != oldObject.metadata.?annotations[?'distlock.dev/timeout'])
    - name: until
      expression: object.metadata.?annotations[?'distlock.dev/until']
    - name: untilIsSet
      expression: >-
        variables.lock.hasValue() && variables.until.hasValue() &&
        (variables.isNew || variables.until != oldObject.metadata.?annotations[?'distlock.dev/until'])
    - name: unknownAnnotations
      expression: >-
        object.metadata.?annotations.orValue({}).filter(name, name.startsWith('distlock.dev/') &&
          !(name.substring(13) in ["namespace","id","also","also-shared","mode","priority","until","timeout","on-timeout","waits","fencing-token","fencing-tokens","granted-to","released","waiting-since","decided-at"]) && (variables.isNew || !oldObject.metadata.?annotations[?name].hasValue()))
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
        object.metadata.?labels.orValue({})
          .filter(key, object.metadata.labels[key] == variables.lock.value())
          .map(key, "metadata.labels['" + key + "']") +
        object.metadata.?annotations.orValue({})
          .filter(key, object.metadata.annotations[key] == variables.lock.value())
          .map(key, "metadata.annotations['" + key + "']")
    # The two limits on size keep a pod with very long scripts within the API server's limit on an expression's cost.
    - name: initContainerWaits
      expression: |-
        variables.initContainersThatMayWait.exists(container,
          // With no command, the image's entrypoint runs. A policy cannot see it, so the arguments alone decide.
          (container.?command.orValue(['distlock']) + container.?args.orValue([]))
            .filter(word, size(word) <= 65536)
            .join(' ')
            // Each command that has the word, with the operator that follows it.
            .findAll(r'(\\\n|>&|[^;&|\n])*wait\s(\\\n|>&|[^;&|\n])*(&&?|\|\|\s*[\w:]+)?')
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
              ? command.find(r'(?i)\s(dlock|distributedlocks?)(\.\S+\.dev)?(/|\s+)[^-\s<>&|][^\s<>&|]*').find(r'[^\s/]+$')
              : command.find(r'\bdistlock\s+((--[a-z-]+[=\s]|-[a-z])\s*(\$\([^)]*\)|\S)+\s+)*wait\s+((--[a-z-]+[=\s]|-[a-z])\s*(\$\([^)]*\)|\S)+\s+)*(--\s+)?[^-\s<>&|][^\s<>&|]*').find(r'\S+$'))
            .exists(name, name.split(':')[0] in [variables.lock.value(), variables.lockNamespace + '/' + variables.lock.value()] ||
              name.startsWith('$') &&
              container.?env.orValue([]).exists(variable,
                name in ['$(' + variable.name + ')', '${' + variable.name + '}', '$' + variable.name] &&
                (variable.?value.orValue('') == variables.lock.value() ||
                 variable.?valueFrom.?fieldRef.?fieldPath.orValue('') in variables.lockFields))))
  validations:
    - expression: variables.lock.hasValue() || !['distlock.dev/namespace', 'distlock.dev/id', 'distlock.dev/also', 'distlock.dev/also-shared'].exists(name, object.metadata.?annotations[?name].hasValue())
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
    - expression: "!variables.isNew || variables.lockNamespace.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')"
      message: the annotation distlock.dev/namespace must be the name of a namespace
    - expression: >-
        !variables.isNew || size(bytes(variables.id.orValue('a'))) <= 253 && variables.id.orValue('a').matches(r'^[^\x00-\x1f\x7f-\x9f]+$')
      message: the annotation distlock.dev/id must be 1 to 253 bytes of text, with no line break or other control character
    - expression: "!variables.isNew || size(variables.locks) <= 16"
      message: a pod takes at most 16 locks
    - expression: >-
        !variables.isNew || variables.others.all(lock,
          lock.matches(r'^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?(:[^\x00-\x1f\x7f-\x9f]+)?$') &&
          size(bytes(lock.find(':.*'))) <= 254)
      message: >-
        the annotations distlock.dev/also and distlock.dev/also-shared take one lock per line, each as
        [NAMESPACE/]NAME[:ID], with an ID of at most 253 bytes
    - expression: "!variables.isNew || variables.locks.all(lock, variables.locks.exists_one(other, other == lock))"
      message: this pod names a lock twice; name it once
    - expression: >-
        variables.isNew ||
        ['distlock.dev/namespace', 'distlock.dev/id', 'distlock.dev/also', 'distlock.dev/also-shared'].all(name, object.metadata.?annotations[?name] == oldObject.metadata.?annotations[?name])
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
  name: claims.distlock.dev
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: claims.distlock.dev
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pods.distlock.dev
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: pods.distlock.dev
  validationActions: [Deny]
