# Generated from charts/distlock. Do not edit it; patch it with kustomize.
apiVersion: v1
kind: Namespace
metadata:
  name: distlock-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenancy.distlock.dev
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [distlock.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [distributedlocks, locktemplates]
  matchConditions:
    - name: backend-or-key-is-set-or-changed
      expression: >-
        oldObject == null || object.spec.backend != oldObject.spec.backend
        || object.spec.?key.orValue('') != oldObject.spec.?key.orValue('')
  variables:
    - name: store
      expression: >-
        dyn(object.spec.backend).map(kind, dyn(object.spec.backend)[kind]).filter(store, store != null)[0]
  # A field may be stored as null, which counts as present here, so each test is for a name within the field.
  # One authorizer call to each validation: more would pass the cost limit.
  validations:
    - expression: >-
        !variables.store.?urlFrom.?name.hasValue() || authorizer.group('').resource('secrets')
        .namespace(request.namespace).name(variables.store.urlFrom.name).check('get').allowed()
      message: you may not get the Secret that urlFrom names; ask for that right, or name another Secret
      reason: Forbidden
    - expression: >-
        !variables.store.?passwordFrom.?name.hasValue() || authorizer.group('').resource('secrets')
        .namespace(request.namespace).name(variables.store.passwordFrom.name).check('get').allowed()
      message: you may not get the Secret that passwordFrom names; ask for that right, or name another Secret
      reason: Forbidden
    - expression: >-
        !variables.store.?sentinel.?passwordFrom.?name.hasValue() || authorizer.group('').resource('secrets')
        .namespace(request.namespace).name(variables.store.sentinel.passwordFrom.name).check('get').allowed()
      message: you may not get the Secret that sentinel.passwordFrom names; ask for that right, or name another Secret
      reason: Forbidden
    - expression: >-
        !variables.store.?tls.?secretName.hasValue() || authorizer.group('').resource('secrets')
        .namespace(request.namespace).name(variables.store.tls.secretName).check('get').allowed()
      message: you may not get the Secret that tls.secretName names; ask for that right, or name another Secret
      reason: Forbidden
    - expression: >-
        dyn(object.spec.backend).?kubernetes.orValue(null) == null || dyn(object.spec).?key.orValue(null) == null
        || authorizer.group('coordination.k8s.io')
        .resource('leases').namespace(request.namespace).name(object.spec.key).check('update').allowed()
      message: you may not update the Lease that key names; ask for that right, or remove key
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenancy.distlock.dev
  labels:
    app.kubernetes.io/name: distlock
    app.kubernetes.io/instance: "distlock"
    app.kubernetes.io/version: "0.2.0"
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
spec:
  policyName: tenancy.distlock.dev
  validationActions: [Deny]
