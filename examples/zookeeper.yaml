# The same lock as Curator's `new InterProcessMutex(client, "/locks/orders")`.
#   distlock run orders -- ./reconcile-orders.sh
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: orders
spec:
  backend:
    zookeeper:
      url: zk-0.zk.data:2181,zk-1.zk.data:2181,zk-2.zk.data:2181
  key: /locks/orders
