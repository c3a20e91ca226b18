# A row in the table distributed_lock, which is created if it is missing.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: migrate
spec:
  backend:
    sql:
      url: postgres://app@postgres.data:5432/orders
      passwordFrom: {name: orders-db, key: password}
