# Two CronJobs that never run at the same time. The one that starts later waits.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: database
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            distlock.dev/lock: database
        spec:
          schedulingGates:
            - name: distlock.dev/lock
          restartPolicy: Never
          containers:
            - name: backup
              image: busybox:1.37
              command: [sh, -c, "echo start; sleep 2; echo end"]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: vacuum
spec:
  schedule: "30 2 * * 0"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            distlock.dev/lock: database
        spec:
          schedulingGates:
            - name: distlock.dev/lock
          restartPolicy: Never
          containers:
            - name: vacuum
              image: busybox:1.37
              command: [sh, -c, "echo start; sleep 2; echo end"]
