# The lock is released as soon as the container `work` ends, although the sidecar `proxy` keeps running.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: import
---
apiVersion: batch/v1
kind: Job
metadata:
  name: import
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        distlock.dev/lock: import
      annotations:
        distlock.dev/until: Container/work
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, "echo start; sleep 1; echo end"]
        - name: proxy
          image: busybox:1.37
          command: [sleep, "3600"]
