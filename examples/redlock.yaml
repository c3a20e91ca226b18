# A majority of five independent Redis servers, none a replica of another. Any two may be down.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: settlement
spec:
  backend:
    redlock:
      urls:
        - redis://redis-a.data:6379
        - redis://redis-b.data:6379
        - redis://redis-c.data:6379
        - redis://redis-d.data:6379
        - redis://redis-e.data:6379
