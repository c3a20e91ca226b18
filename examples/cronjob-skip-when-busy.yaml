# A CronJob that skips its turn, and still succeeds, when the lock is busy.
# Replace registry.example.com/distlock with the image that you pushed.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: sync
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: sync}]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sync
spec:
  schedule: "15 3 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: sync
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
            - name: sync
              image: busybox:1.37
              command: [/tools/distlock, run, sync, --no-wait, -E, "0", --]
              args: [echo, synced]
              volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
