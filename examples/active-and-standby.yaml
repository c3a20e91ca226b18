# Two replicas, of which only the one that holds the lock runs the server and gets the Service's traffic.
# Both are ready, so a default rolling update finishes.
# Replace registry.example.com/distlock with the image that you pushed.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: broker
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: broker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: broker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: broker}]
---
apiVersion: v1
kind: Service
metadata:
  name: broker
spec:
  selector:
    distlock.dev/active: broker
  ports:
    - port: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker
spec:
  replicas: 2
  selector:
    matchLabels: {app: broker}
  template:
    metadata:
      labels:
        app: broker
        distlock.dev/candidate: broker
    spec:
      serviceAccountName: broker
      volumes:
        - name: tools
          emptyDir: {}
      initContainers:
        - name: install
          image: registry.example.com/distlock:0.2.0
          args: [install, /tools]
          volumeMounts: [{name: tools, mountPath: /tools}]
      containers:
        # Give it no probe that needs the server, which the standby does not run.
        - name: broker
          image: busybox:1.37
          command: [/tools/distlock, run, broker, --]
          args: [httpd, -f, -p, "8080", -h, /etc]
          volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
