apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: report
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        distlock.dev/lock: report    # which lock the pod needs
    spec:
      schedulingGates:
        - name: distlock.dev/lock    # keeps the pod from starting until it has the lock
      restartPolicy: Never
      containers:
        - name: report
          image: busybox:1.37
          command: [sleep, "10"]
