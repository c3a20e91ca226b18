# This lock is held from when you apply it until you change or remove `holder`.
#   kubectl wait dlock/deploys --for=condition=Acquired
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: deploys
spec:
  holderPolicy:
    holder: maintenance
