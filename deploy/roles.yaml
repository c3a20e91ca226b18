# What the operator needs. Bind it with a ClusterRoleBinding, or with a RoleBinding for `distlock operator --namespace`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: distlock-operator
rules:
  - apiGroups: [distlock.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch, patch]
  - apiGroups: [distlock.dev]
    resources: [lockclaims]
    verbs: [get, list, watch, delete]
  - apiGroups: [distlock.dev]
    resources: [distributedlocks/status, lockclaims/status]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  # Each Secret that a lock names is watched by its name. No other is read.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
# What `distlock run` needs in the lock's namespace. `--create` also needs `create` on distributedlocks.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: distlock-contender
rules:
  - apiGroups: [distlock.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch]
  - apiGroups: [distlock.dev]
    resources: [lockclaims]
    verbs: [get, list, watch, create, patch, delete]
