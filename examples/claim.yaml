# Waits for the lock `migrate`, and then holds it until the claim is released or deleted.
apiVersion: distlock.dev/v1alpha1
kind: LockClaim
metadata:
  name: freeze
spec:
  lock: migrate
