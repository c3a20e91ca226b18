# The same lock that an application already takes, by updating a version column in its own table.
apiVersion: distlock.dev/v1alpha1
kind: DistributedLock
metadata:
  name: settlement
spec:
  key: "order:settlement"
  backend:
    sql:
      urlFrom: {name: orders-db, key: url}
      tls: {secretName: orders-db-tls}
      recipe: Optimistic
      table: job_locks
      columns: {key: name, owner: locked_by, expiry: lock_until, version: revision}
      timeZone: UTC
