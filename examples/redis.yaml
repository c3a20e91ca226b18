# The same lock as redis-py's Lock("order:lock"), on one Redis or Valkey server.
# The Secret `redis` must be in the lock's namespace.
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
