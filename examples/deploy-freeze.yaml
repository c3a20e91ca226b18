# Deploys take this lock with `distlock run deploys --shared`, so they run side by side.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: deploys
---
# The freeze. It asks for the lock in Exclusive mode, so no new deploy starts until it is released.
apiVersion: distlock.dev/v1alpha1
kind: LockClaim
metadata:
  name: year-end-freeze
spec:
  lock: deploys
  # A deploy that has to wait prints this text.
  holder: "Year-end freeze: ask the release team"
