# At most one pod runs, even during a rollout, an eviction or a drain.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: scheduler
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  replicas: 1
  # Stop the old pod first. By default it would wait for the new pod, which is waiting for the lock.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: scheduler}
  template:
    metadata:
      labels:
        app: scheduler
        distlock.dev/lock: scheduler
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      containers:
        - name: scheduler
          image: busybox:1.37
          # This takes 3 s to shut down, and keeps the lock until it has.
          command: [sh, -c, "trap 'sleep 3; echo end; exit' TERM; echo start; while :; do sleep 3600 & wait; done"]
