# Replicas start one at a time, then all run together: each holds the lock only until it is ready.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: web-startup
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels:
        app: web
        distlock.dev/lock: web-startup
      annotations:
        distlock.dev/until: Ready
    spec:
      schedulingGates:
        - name: distlock.dev/lock
      terminationGracePeriodSeconds: 5
      containers:
        - name: web
          image: busybox:1.37
          command: [sh, -c, "echo start; sleep 2; echo end; exec httpd -f -p 8080"]
          # Without a probe a pod is ready as soon as it starts.
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
