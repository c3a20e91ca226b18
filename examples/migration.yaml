# Five replicas roll out. One migrates, and the other four wait for it and go on. If it fails or is killed, the next tries.
# Change the ID after --once with each schema version, and put in the name of the distlock image that you pushed.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: shop-schema
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distlock-contender}
subjects: [{kind: ServiceAccount, name: shop}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 5
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      serviceAccountName: shop
      volumes:
        - name: tools
          emptyDir: {}
      initContainers:
        - name: install
          image: registry.example.com/distlock:0.1.0
          args: [install, /tools]
          volumeMounts: [{name: tools, mountPath: /tools}]
        - name: migrate
          image: busybox:1.37
          command: [/tools/distlock, run, shop-schema, --once, v42, --]
          args: [sh, -c, "echo migrating; sleep 1; echo migrated"]
          volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
      containers:
        - name: shop
          image: busybox:1.37
          command: [sleep, infinity]
