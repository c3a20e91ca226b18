# The primary that Sentinel names. List every Sentinel: at least half of them must answer.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: invoices
spec:
  backend:
    redis:
      sentinel:
        urls: ["redis://sentinel-0.data:26379", "redis://sentinel-1.data:26379", "redis://sentinel-2.data:26379"]
        masterName: mymaster
        passwordFrom: {name: redis, key: sentinel-password}
      # These three are for the primary.
      username: distlock
      passwordFrom: {name: redis, key: password}
      database: 2
