# Two pods take turns. Each is scheduled at once, waits in an init container, and holds the lock until it has ended.
# Replace registry.example.com/distlock with the image that you pushed.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: imports
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: imports
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: imports
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: imports}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: imports
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        distlock.dev/lock: imports
    spec:
      serviceAccountName: imports
      restartPolicy: Never
      volumes:
        - name: lock
          emptyDir: {}
      initContainers:
        - name: lock
          image: registry.example.com/distlock:0.2.0
          args: [wait, imports, --token-file, /lock/token]
          volumeMounts: [{name: lock, mountPath: /lock}]
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, "echo start `cat /lock/token`; sleep 2; echo end"]
          volumeMounts: [{name: lock, mountPath: /lock, readOnly: true}]
