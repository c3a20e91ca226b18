# Both Jobs need both shards, and name them in opposite orders. They take turns, and cannot deadlock.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: shard-a
---
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: shard-b
---
apiVersion: batch/v1
kind: Job
metadata:
  name: move-a-to-b
spec:
  template:
    metadata:
      labels:
        distlock.dev/lock: shard-a
      annotations:
        distlock.dev/also: shard-b
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      restartPolicy: Never
      containers:
        - name: move
          image: busybox:1.37
          command: [sh, -c, "echo start; sleep 1; echo end"]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: move-b-to-a
spec:
  template:
    metadata:
      labels:
        distlock.dev/lock: shard-b
      annotations:
        distlock.dev/also: shard-a
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      restartPolicy: Never
      containers:
        - name: move
          image: busybox:1.37
          command: [sh, -c, "echo start; sleep 1; echo end"]
