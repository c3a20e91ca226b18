# The smallest lock. It is held in a Lease, so it needs no store.
#   distlock run migrate -- ./migrate.sh
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: migrate
