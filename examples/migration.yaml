# Five replicas start together. One runs the migration, and the other four wait for it.
# Replace registry.example.com/distlock with the image that you pushed.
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
        # Copies the distlock binary into the shared volume.
        - name: install
          image: registry.example.com/distlock:0.2.0
          args: [install, /tools]
          volumeMounts: [{name: tools, mountPath: /tools}]
        # Change v42 with each new schema version.
        - name: migrate
          image: busybox:1.37
          command: [/tools/distlock, run, shop-schema, --once, v42, --]
          args: [sh, -c, "echo migrating; sleep 1; echo migrated"]
          volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
      containers:
        - name: shop
          image: busybox:1.37
          command: [sleep, infinity]
