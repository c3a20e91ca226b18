# Two pods take turns. Each stays unscheduled until it has the lock, and holds it until it has ended.
# This way needs no other image, no RBAC and no change to the code.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: reports
---
apiVersion: batch/v1
kind: Job
metadata:
  name: reports
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        distlock.dev/lock: reports
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, "echo start $DISTLOCK_FENCING_TOKEN; sleep 2; echo end"]
          env:
            - name: DISTLOCK_FENCING_TOKEN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['distlock.dev/fencing-token']
