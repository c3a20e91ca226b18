# Two pods take turns, waiting in an init container that runs stock kubectl.
# For the fencing token, use `distlock wait`: kubectl can return before the token is on the pod.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: exports
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: exports
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: exports
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: exports}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: exports
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        distlock.dev/lock: exports
    spec:
      serviceAccountName: exports
      restartPolicy: Never
      initContainers:
        - name: lock
          image: registry.k8s.io/kubectl:v1.34.3
          args:
            - wait
            - dlock/exports
            - --for=jsonpath={.status.holders[?(@.podUID=="$(POD_UID)")].name}
            - --timeout=24h
          env:
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, "echo start; sleep 2; echo end"]
