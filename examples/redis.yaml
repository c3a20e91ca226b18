# One Redis or Valkey server. An application that takes redis-py's Lock("order:lock") there contends with this lock.
#   kubectl create secret generic redis --from-literal=password=...
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: orders
spec:
  key: "order:lock"
  backend:
    redis:
      url: redis://redis.data:6379
      passwordFrom: {name: redis, key: password}
