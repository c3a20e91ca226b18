# At most one pod runs, through rollouts, evictions and drains. `replicas: 1` alone does not promise that.
# After a force deletion, the old pod is waited for only for its grace period and a lease.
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
  # The default strategy keeps the old pod until the new one is ready, and the new one would wait for ever.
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
          # Takes a moment to shut down, during which it still holds the lock.
          command: [sh, -c, "trap 'sleep 3; echo end; exit' TERM; echo start; while :; do sleep 3600 & wait; done"]
