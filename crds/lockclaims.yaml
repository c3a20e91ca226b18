---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: lockclaims.distlock.dev
spec:
  group: distlock.dev
  names:
    kind: LockClaim
    plural: lockclaims
    shortNames:
    - dclaim
    singular: lockclaim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.lock
      name: Lock
      type: string
    - jsonPath: .spec.holder
      name: Holder
      type: string
    - jsonPath: .status.conditions[?(@.type=="Granted")].status
      name: Granted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Granted")].reason
      name: Reason
      type: string
    - jsonPath: .status.fencingToken
      name: Token
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.lockNamespace
      name: Lock namespace
      priority: 1
      type: string
    - jsonPath: .spec.id
      name: ID
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A request for a DistributedLock. A claim with only `spec.lock` joins the queue,
          then holds the lock until the claim is deleted.
        properties:
          spec:
            description: Which lock to take, and how.
            properties:
              holder:
                description: "A name to show as the holder. Defaults to the claim's name. It is only for display: two claims with the same holder still exclude each other."
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              id:
                description: "Chooses one of the LockTemplate's locks: any text of 1 to 253 bytes without control characters. Cannot change."
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: id cannot change; create another claim
                  rule: self == oldSelf
              keepAlive:
                default: Manual
                description: "How long the claim holds the lock. `Manual`: until it is deleted. `Heartbeat`: while its client, such as `distlock run`, sends heartbeats. `Pod`: until its pod has ended; only the operator creates these. Cannot change."
                enum:
                - Manual
                - Heartbeat
                - Pod
                type: string
                x-kubernetes-validations:
                - message: keepAlive cannot change; create another claim
                  rule: self == oldSelf
              lock:
                description: The name of a DistributedLock or, with `id`, of a LockTemplate. Cannot change.
                maxLength: 63
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: lock cannot change; create another claim
                  rule: self == oldSelf
              lockNamespace:
                description: >-
                  The lock's namespace, if it differs from the claim's. The lock's
                  `allowedNamespaces` must select the claim's namespace. Cannot change.
                maxLength: 63
                minLength: 1
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: lockNamespace cannot change; create another claim
                  rule: self == oldSelf
              mode:
                default: Exclusive
                description: >-
                  Several `Shared` claims can hold the lock at once, but never together with an
                  `Exclusive` one. Cannot change.
                enum:
                - Exclusive
                - Shared
                type: string
                x-kubernetes-validations:
                - message: mode cannot change; create another claim
                  rule: self == oldSelf
              once:
                description: >-
                  An ID for work that should succeed only once. If the lock's `status.completed`
                  lists it, the claim is refused with `AlreadyDone`. Cannot change.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: once cannot change; create another claim
                  rule: self == oldSelf
              pod:
                description: The pod for which the operator created this claim. Cannot change.
                nullable: true
                properties:
                  graceSeconds:
                    description: >-
                      The pod's termination grace period. If the pod disappears, the operator waits
                      at least this long for it to stop.
                    format: int32
                    type: integer
                  name:
                    description: The pod's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  uid:
                    description: The pod's UID, since a later pod may have the same name.
                    maxLength: 64
                    type: string
                required:
                - graceSeconds
                - name
                - uid
                type: object
                x-kubernetes-validations:
                - message: pod cannot change; create another claim
                  rule: self == oldSelf
              priority:
                default: 0
                description: >-
                  A higher priority goes first, and equal priorities go in order of arrival. It
                  never stops a current holder. For a lock in another namespace, a priority above 0
                  counts as 0.
                format: int32
                type: integer
              ttlSeconds:
                description: >-
                  A time limit, counted from the grant. The claim holds the lock until it is
                  deleted or the time is up, and needs no heartbeats. Cannot change.
                format: int32
                maximum: 31622400.0
                minimum: 1.0
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: ttlSeconds cannot change; create another claim
                  rule: self == oldSelf
            required:
            - lock
            type: object
            x-kubernetes-validations:
            - fieldPath: .pod
              message: "pod and keepAlive: Pod must be set together, and cannot be combined with ttlSeconds"
              rule: >-
                has(self.pod) == (self.keepAlive == 'Pod') && !(has(self.pod) &&
                has(self.ttlSeconds))
            - message: once and ttlSeconds cannot be added or removed; create another claim
              rule: >-
                has(self.once) == has(oldSelf.once) && has(self.ttlSeconds) ==
                has(oldSelf.ttlSeconds)
            - message: lockNamespace and id cannot be added or removed; create another claim
              rule: >-
                has(self.lockNamespace) == has(oldSelf.lockNamespace) && has(self.id) ==
                has(oldSelf.id)
            - fieldPath: .once
              message: >-
                once cannot be combined with id, as an ID's lock is deleted after use; remove
                once
              rule: "!has(self.id) || !has(self.once)"
          status:
            default: {}
            description: Whether the claim holds the lock. Only the operator writes this.
            properties:
              conditions:
                description: "`Granted`: the claim holds the lock."
                items:
                  description: One aspect of the resource's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that this condition is based on.
                      format: int64
                      type: integer
                    reason:
                      description: Why, as one CamelCase word for programs.
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      description: The condition's name.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              ended:
                description: True once the claim has lost the lock for good. It is never granted again.
                nullable: true
                type: boolean
              fencingToken:
                description: "The fencing token: a decimal number that is higher than that of every earlier grant of the lock's key."
                nullable: true
                pattern: ^[0-9]{1,19}$
                type: string
              heartbeat:
                description: >-
                  The last heartbeat that the operator confirmed; it confirms none from a waiter.
                  While `Granted` is true, the hold lasts one lease duration from when that
                  heartbeat was sent.
                nullable: true
                type: string
              leaseMilliseconds:
                description: >-
                  The lease duration, from which the client works out how often to send
                  heartbeats.
                format: int64
                nullable: true
                type: integer
              lock:
                description: >-
                  The lock that this status is about, as `NAMESPACE/NAME` or `NAMESPACE/NAME:ID`.
                  An operator too old for `lockNamespace` and `id` omits it, and may have granted
                  a different lock.
                nullable: true
                type: string
              lockFault:
                description: >-
                  The reason of the lock's `Ready` condition, while that is false. Set only on a
                  waiting claim with `lockNamespace` or `id`.
                nullable: true
                type: string
              lockUID:
                description: >-
                  That lock's UID, which distinguishes a re-created lock from an earlier one of
                  the same name.
                nullable: true
                type: string
              renewal:
                description: >-
                  The last renewal that the operator confirmed. Its `ttlSeconds` count from when
                  it was requested.
                nullable: true
                properties:
                  number:
                    description: Counts the claim's renewals, so that the operator can ignore an outdated one.
                    format: int32
                    type: integer
                  ttlSeconds:
                    description: The hold's new time limit.
                    format: int32
                    type: integer
                required:
                - number
                - ttlSeconds
                type: object
              revision:
                default: 0
                description: >-
                  Counts writes to this status, so that an operator with an outdated copy cannot
                  overwrite a newer one.
                format: int64
                type: integer
              silentAfter:
                description: >-
                  This waiter's last heartbeat, if none has followed for a whole lease duration.
                  The waiter is skipped until it sends another.
                nullable: true
                type: string
              ticket:
                description: "Its place in the queue among claims of equal priority: lower goes first."
                format: int64
                nullable: true
                type: integer
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: LockClaim
        type: object
    selectableFields:
    - jsonPath: .spec.lock
    - jsonPath: .spec.holder
    served: true
    storage: true
    subresources:
      status: {}
