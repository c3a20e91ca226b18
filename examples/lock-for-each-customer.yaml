# Two exports for the same customer take turns. Exports for different customers run side by side.
apiVersion: distlock.dev/v1alpha1
kind: LockTemplate
metadata:
  name: exports
---
apiVersion: batch/v1
kind: Job
metadata:
  name: export-acme
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        distlock.dev/lock: exports
      annotations:
        distlock.dev/id: Acme GmbH/42
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      restartPolicy: Never
      containers:
        - name: export
          image: busybox:1.37
          command: [sh, -c, "echo start $DISTLOCK_FENCING_TOKEN; sleep 1; echo end"]
          env:
            - name: DISTLOCK_FENCING_TOKEN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['distlock.dev/fencing-token']
