# A lock that is stuck on purpose. The pod takes it, and then waits for a node that does not exist.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: reindex
spec:
  holderPolicy:
    # If nobody steps in, the operator ends the hold after an hour.
    maxHoldSeconds: 3600
---
apiVersion: v1
kind: Pod
metadata:
  name: reindex
  labels:
    distlock.dev/lock: reindex
spec:
  schedulingGates:
    - name: distlock.dev/lock
  nodeSelector:
    example.com/no-such-label: "true"
  restartPolicy: Never
  containers:
    - name: reindex
      image: busybox:1.37
      command: [echo, reindexed]
