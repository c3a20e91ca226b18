# A pod that starts only when it has the lock `migrate`, from lock.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: worker
  labels:
    distlock.dev/lock: migrate
spec:
  schedulingGates:
    - name: distlock.dev/lock
  restartPolicy: Never
  containers:
    - name: work
      image: busybox:1.37
      command: [echo, hello]
