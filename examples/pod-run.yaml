# Two pods take turns under `distlock run`, which stops the command if the lock is lost.
# An init container copies the binary in, so the application's image stays as it is.
# Replace registry.example.com/distlock with the image that you pushed.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: billing
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: billing
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: billing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: billing}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: billing
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      serviceAccountName: billing
      restartPolicy: Never
      volumes:
        - name: tools
          emptyDir: {}
      initContainers:
        - name: install
          image: registry.example.com/distlock:0.2.0
          args: [install, /tools]
          volumeMounts: [{name: tools, mountPath: /tools}]
      containers:
        - name: work
          image: busybox:1.37
          command: [/tools/distlock, run, billing, --]
          args: [sh, -c, "echo start $DISTLOCK_FENCING_TOKEN; sleep 2; echo end"]
          volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
