# Queues for the lock `migrate`, then holds it until this claim is deleted.
#   kubectl wait dclaim/freeze --for=condition=Granted
apiVersion: distlock.dev/v1alpha1
kind: LockClaim
metadata:
  name: freeze
spec:
  lock: migrate
