# The smallest lock. It is kept in a Kubernetes Lease, so it needs no other server.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: migrate
