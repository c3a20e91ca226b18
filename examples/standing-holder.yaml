# Held from when it is applied until `holder` changes or goes.
#   kubectl wait dlock/deploys --for=condition=Acquired
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: deploys
spec:
  holderPolicy:
    holder: maintenance
