# The same lock as any client's `add cache:warm`. A restart or an eviction can drop it.
#   distlock run warm-cache -- ./warm.sh
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: warm-cache
spec:
  backend:
    memcached:
      url: memcached.data:11211
  key: "cache:warm"
