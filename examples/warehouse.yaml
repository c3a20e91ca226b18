# At most four heavy jobs use the warehouse at once, from any namespace with the label tier=batch.
apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: warehouse
  namespace: platform
spec:
  allowedNamespaces:
    matchLabels: {tier: batch}
  holderPolicy:
    maxHolders: 4
---
# Every job shares this second lock. The platform team takes it in Exclusive mode to keep new jobs from starting.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: warehouse-freeze
  namespace: platform
spec:
  allowedNamespaces: {}
---
# A team applies this in its own namespace.
apiVersion: batch/v1
kind: Job
metadata:
  name: load
spec:
  template:
    metadata:
      labels:
        distlock.dev/lock: warehouse
      annotations:
        distlock.dev/namespace: platform
        distlock.dev/also-shared: platform/warehouse-freeze
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      restartPolicy: Never
      containers:
        - name: load
          image: busybox:1.37
          command: [sh, -c, "echo start; sleep 1; echo end"]
