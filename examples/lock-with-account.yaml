# A lock, and a service account that may take it. Give your program's pod `serviceAccountName: report`.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: report
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: report
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: report
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: report}]
