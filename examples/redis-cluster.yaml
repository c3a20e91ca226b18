# A Redis Cluster over TLS. The Secret has cert-manager's keys: ca.crt, and tls.crt and tls.key for a client certificate.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: reindex
spec:
  backend:
    redis:
      cluster:
        urls: ["rediss://redis-0.data:6379", "rediss://redis-1.data:6379"]
      tls: {secretName: redis-client}
