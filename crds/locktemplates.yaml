---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: locktemplates.distlock.dev
spec:
  group: distlock.dev
  names:
    kind: LockTemplate
    plural: locktemplates
    shortNames:
    - dtemplate
    singular: locktemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.key
      name: Key
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A template for one lock per ID, such as a customer or an order. The first claim
          for `NAME:ID` creates a DistributedLock, which the operator deletes after its
          last use.
        properties:
          spec:
            default: {}
            description: >-
              The spec of each ID's lock. Every field is optional. An edit also applies to
              the locks that already exist.
            properties:
              allowedNamespaces:
                description: The other namespaces that may take these locks, as for a DistributedLock.
                nullable: true
                properties:
                  matchExpressions:
                    description: Further requirements, as in any Kubernetes label selector.
                    items:
                      description: One requirement of a selector.
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: What must be true of the label.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      Labels that the namespace must have. Every namespace has its name in
                      `kubernetes.io/metadata.name`.
                    type: object
                type: object
              backend:
                default:
                  kubernetes: {}
                description: The store that holds the locks, as for a DistributedLock.
                properties:
                  kubernetes:
                    description: "The Lease backend: a Kubernetes Lease in the lock's namespace, which client-go's leader election respects. Needs no other store."
                    nullable: true
                    properties:
                      format:
                        description: "Shares the lock with this tool, by using its format. `Terraform`: the state lock of Terraform's and OpenTofu's `kubernetes` backend; set `key` to the Lease's name."
                        enum:
                        - Terraform
                        - null
                        nullable: true
                        type: string
                    type: object
                  memcached:
                    description: An item in memcached.
                    nullable: true
                    properties:
                      passwordFrom:
                        description: That user's password, from a Secret.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      tls:
                        description: Connect over TLS with these certificates.
                        nullable: true
                        properties:
                          secretName:
                            description: "A Secret with cert-manager's keys: `ca.crt` to trust a private CA, `tls.crt` and `tls.key` for a client certificate, or all three."
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - secretName
                        type: object
                      url:
                        description: The server, as `host:port`.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      urlFrom:
                        description: Reads `url` from a Secret instead.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      username:
                        description: >-
                          The user to log in as, with `passwordFrom`, on a server started with
                          `--auth-file`.
                        maxLength: 253
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url and urlFrom
                      rule: has(self.url) != has(self.urlFrom)
                    - message: set both username and passwordFrom, or neither
                      rule: has(self.username) == has(self.passwordFrom)
                  redis:
                    description: "A key in Redis or Valkey: one server, a Sentinel set or a Cluster."
                    nullable: true
                    properties:
                      cluster:
                        description: A Redis Cluster.
                        nullable: true
                        properties:
                          urls:
                            description: Some of its nodes, as `redis://host:port` or `rediss://host:port`.
                            items:
                              maxLength: 2048
                              minLength: 1
                              type: string
                            maxItems: 32
                            minItems: 1
                            type: array
                        required:
                        - urls
                        type: object
                      database:
                        description: The database number, 0 by default. Overrides one in `url`. Not for a Cluster.
                        format: int32
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      format:
                        description: "Shares locks with this library, by using its format. Set `key` to the application's name for the lock. `Redisson`: its plain, fenced, fair and read/write locks. `PythonRedisLock`: python-redis-lock."
                        enum:
                        - Redisson
                        - PythonRedisLock
                        - null
                        nullable: true
                        type: string
                      passwordFrom:
                        description: The password, from a Secret. Overrides one in the URL.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      sentinel:
                        description: Find the primary through Sentinel.
                        nullable: true
                        properties:
                          masterName:
                            description: The name under which they monitor the primary.
                            maxLength: 253
                            minLength: 1
                            type: string
                          passwordFrom:
                            description: The Sentinels' own password, from a Secret.
                            nullable: true
                            properties:
                              key:
                                description: The key within it. Line endings at the end of the value are dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          urls:
                            description: >-
                              The Sentinels, as `redis://host:port` or `rediss://host:port`. At least half of
                              those listed must answer.
                            items:
                              maxLength: 2048
                              minLength: 1
                              type: string
                            maxItems: 32
                            minItems: 1
                            type: array
                        required:
                        - masterName
                        - urls
                        type: object
                      tls:
                        description: Connect over TLS with these certificates.
                        nullable: true
                        properties:
                          secretName:
                            description: "A Secret with cert-manager's keys: `ca.crt` to trust a private CA, `tls.crt` and `tls.key` for a client certificate, or all three."
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - secretName
                        type: object
                      url:
                        description: One server, as `redis://host:port/database`, or `rediss://` for TLS.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      urlFrom:
                        description: "Reads `url` from a Secret instead. The value may also be an Azure connection string: `host:port,password=...,ssl=True`."
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      username:
                        description: >-
                          The ACL user. Overrides one in `url` or `cluster.urls`. With `sentinel`, this
                          is the primary's user; put the Sentinels' user in their URLs.
                        maxLength: 253
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url, urlFrom, sentinel and cluster
                      rule: "[has(self.url), has(self.urlFrom), has(self.sentinel), has(self.cluster)].exists_one(set, set)"
                    - message: a Redis Cluster supports only database 0; remove database
                      rule: "!has(self.cluster) || !has(self.database) || self.database == 0"
                  redlock:
                    description: A key on a majority of independent Redis servers.
                    nullable: true
                    properties:
                      passwordFrom:
                        description: The password, from a Secret. Overrides one in the URL.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      tls:
                        description: Connect over TLS with these certificates.
                        nullable: true
                        properties:
                          secretName:
                            description: "A Secret with cert-manager's keys: `ca.crt` to trust a private CA, `tls.crt` and `tls.key` for a client certificate, or all three."
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - secretName
                        type: object
                      urls:
                        description: >-
                          Three or more servers, none a replica of another, as `redis://host:port` or
                          `rediss://host:port`.
                        items:
                          maxLength: 2048
                          minLength: 1
                          type: string
                        maxItems: 32
                        minItems: 3
                        type: array
                    required:
                    - urls
                    type: object
                  sql:
                    description: A row or an advisory lock in PostgreSQL, MySQL or MariaDB.
                    nullable: true
                    properties:
                      columns:
                        description: The table's column names, where they are not the default ones.
                        nullable: true
                        properties:
                          expiry:
                            description: >-
                              The column for the date and time after which the row may be taken over.
                              Defaults to `expire_time`.
                            maxLength: 64
                            minLength: 1
                            nullable: true
                            type: string
                          key:
                            description: >-
                              The column for the key. It needs a primary key or unique index on it alone.
                              Defaults to `lock_key`.
                            maxLength: 64
                            minLength: 1
                            nullable: true
                            type: string
                          owner:
                            description: The column for the owner, a UUID of 36 characters. Defaults to `client_id`.
                            maxLength: 64
                            minLength: 1
                            nullable: true
                            type: string
                          version:
                            description: The column for an integer that rises with each update. Defaults to `version`.
                            maxLength: 64
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                      format:
                        description: >-
                          Shares locks with this library, by using its table, columns and recipe. Set
                          `key` to the application's name for the lock.
                        enum:
                        - ShedLock
                        - SpringIntegration
                        - Laravel
                        - Symfony
                        - null
                        nullable: true
                        type: string
                      passwordFrom:
                        description: The password, from a Secret. Overrides one in the URL.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      recipe:
                        default: UniqueRow
                        description: "How the lock is taken. `UniqueRow`: insert a row, and delete it to release. `Optimistic`: update a row if its version is unchanged. `Pessimistic`: `SELECT ... FOR UPDATE` in an open transaction. `Advisory`: a MySQL named lock, or a PostgreSQL advisory lock whose `key` is one number or two separated by a comma."
                        enum:
                        - UniqueRow
                        - Optimistic
                        - Pessimistic
                        - Advisory
                        type: string
                      region:
                        description: >-
                          For the format `SpringIntegration`, the application's region. Defaults to
                          `DEFAULT`.
                        maxLength: 100
                        minLength: 1
                        nullable: true
                        type: string
                      table:
                        description: >-
                          The lock table, as `table` or `schema.table`. Defaults to the format's table,
                          or else `distributed_lock`. distlock never alters it, and creates a missing one
                          only if no `format` is set.
                        maxLength: 253
                        minLength: 1
                        nullable: true
                        type: string
                      timeZone:
                        description: "The time zone of an expiry column whose type has none (`timestamp`, `DATETIME`), as your applications write it: for example `UTC`, `Europe/Berlin` or `+05:30`. Such a column always needs this in PostgreSQL, and in MySQL or MariaDB unless the server is in UTC. With a `format`, it defaults to `UTC`."
                        maxLength: 64
                        nullable: true
                        pattern: ^([+-][0-9]{2}:[0-9]{2}|[A-Za-z]+(/[A-Za-z0-9_+-]+)*)$
                        type: string
                      tls:
                        description: Connect over TLS with these certificates.
                        nullable: true
                        properties:
                          secretName:
                            description: "A Secret with cert-manager's keys: `ca.crt` to trust a private CA, `tls.crt` and `tls.key` for a client certificate, or all three."
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - secretName
                        type: object
                      url:
                        description: >-
                          The database, as `postgres://user@host:port/database`, or with `postgresql://`,
                          `mysql://` or `mariadb://`. URLs for JDBC, SQLAlchemy, Prisma and Rails work
                          too, and so do several hosts.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      urlFrom:
                        description: Reads `url` from a Secret instead.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url and urlFrom
                      rule: has(self.url) != has(self.urlFrom)
                    - message: a format has its own recipe; leave recipe at its default, UniqueRow
                      rule: "!has(self.format) || self.recipe == 'UniqueRow'"
                    - message: region is only for the format SpringIntegration
                      rule: "!has(self.region) || (has(self.format) && self.format == 'SpringIntegration')"
                  zookeeper:
                    description: A node in ZooKeeper.
                    nullable: true
                    properties:
                      acl:
                        default: Inherit
                        description: "Who may use the nodes that distlock creates. `Inherit`: everyone in the parent node's ACL, and `username`; directly under the root, only `username` if it is set. `Open`: anyone."
                        enum:
                        - Inherit
                        - Open
                        type: string
                      format:
                        description: "Shares the lock with this library, by naming nodes as it does. `Kazoo`: kazoo's Lock, ReadLock and WriteLock. `CuratorReadWrite`: InterProcessReadWriteLock, as a writer. `CuratorLeaderLatch`: LeaderLatch. Curator's InterProcessMutex needs no format."
                        enum:
                        - Kazoo
                        - CuratorReadWrite
                        - CuratorLeaderLatch
                        - null
                        nullable: true
                        type: string
                      login:
                        default: Digest
                        description: "How to log in. `Digest`: as `addauth digest` does, for `digest:` ACLs. `SASL`: by DIGEST-MD5, for a server with a JAAS file and `sasl:` ACLs."
                        enum:
                        - Digest
                        - SASL
                        type: string
                      passwordFrom:
                        description: That user's password, from a Secret.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      recipe:
                        default: EphemeralSequential
                        description: "How the lock is taken. `EphemeralSequential`: a queue, as in Curator's InterProcessMutex. `Ephemeral`: one node. `PersistentSequential`: a queue of nodes that carry an expiry."
                        enum:
                        - EphemeralSequential
                        - Ephemeral
                        - PersistentSequential
                        type: string
                      tls:
                        description: Connect over TLS with these certificates.
                        nullable: true
                        properties:
                          secretName:
                            description: "A Secret with cert-manager's keys: `ca.crt` to trust a private CA, `tls.crt` and `tls.key` for a client certificate, or all three."
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - secretName
                        type: object
                      url:
                        description: The ensemble, as `host:port,host:port/chroot`.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      urlFrom:
                        description: Reads `url` from a Secret instead.
                        nullable: true
                        properties:
                          key:
                            description: The key within it. Line endings at the end of the value are dropped.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      username:
                        description: The user to log in as, with `passwordFrom`.
                        maxLength: 253
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url and urlFrom
                      rule: has(self.url) != has(self.urlFrom)
                    - message: set both username and passwordFrom, or neither
                      rule: has(self.username) == has(self.passwordFrom)
                    - message: every format uses the recipe EphemeralSequential; remove recipe
                      rule: "!has(self.format) || self.recipe == 'EphemeralSequential'"
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: "set exactly one of kubernetes, redis, redlock, sql, memcached and zookeeper; for the Lease backend write `kubernetes: {}`, and to switch from that default to another store add `kubernetes: null`"
                  rule: "[has(self.kubernetes), has(self.redis), has(self.redlock), has(self.sql), has(self.memcached), has(self.zookeeper)].exists_one(set, set)"
              holderPolicy:
                default:
                  maxHolders: 1
                description: Who may hold each ID's lock, as for a DistributedLock. `holder` is not allowed.
                properties:
                  holder:
                    description: >-
                      Takes the lock under this name, as a "standing holder". It joins the queue,
                      then holds the lock alone until this field is changed or removed, or the lock is
                      deleted. The condition `Acquired` is true while it holds.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  maxHoldSeconds:
                    description: >-
                      A holder is stopped this long after its grant. By default there is no limit. An
                      edit also applies to current holders.
                    format: int32
                    maximum: 31622400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxHolders:
                    default: 1
                    description: "Above 1, the lock is a semaphore: at most this many claims hold it at once, in either mode. At 1, it has one `Exclusive` holder or any number of `Shared` ones. Lowering it stops no current holder."
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  minHoldSeconds:
                    description: >-
                      The lock stays taken at least this long after a grant, even if the holder
                      finishes sooner. An edit also applies to current holders.
                    format: int32
                    maximum: 31622400.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  queue:
                    description: "`Fair`, the default, serves every waiter in order. `NewestOnly` rejects a waiter once a newer request is waiting or has been granted, if that request has the same mode and namespace and at least the same priority."
                    enum:
                    - Fair
                    - NewestOnly
                    - null
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .minHoldSeconds
                  message: minHoldSeconds may not be above maxHoldSeconds
                  rule: "!has(self.minHoldSeconds) || !has(self.maxHoldSeconds) || self.minHoldSeconds <= self.maxHoldSeconds"
              key:
                description: >-
                  The key in the store, in which `$(ID)` is replaced by the ID, exactly as given.
                  Set it if an application locks the same keys; an ID that the store could confuse
                  with another is then refused. The default key contains a hash of the ID, and
                  works for every ID.
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
              leaseDurationSeconds:
                default: 30
                description: As for a DistributedLock.
                format: int32
                maximum: 86400.0
                minimum: 2.0
                type: integer
            type: object
            x-kubernetes-validations:
            - fieldPath: .key
              message: key must contain $(ID), or every ID would have the same key
              rule: "!has(self.key) || self.key.contains('$(ID)')"
            - fieldPath: .key
              message: with the kubernetes backend, each ID's Lease is named by a hash; remove key
              rule: "!has(self.key) || !has(self.backend.kubernetes)"
            - fieldPath: .key
              message: with the zookeeper backend, key is a path such as /locks/orders/$(ID)
              rule: "!has(self.key) || !has(self.backend.zookeeper) || self.key.matches('^(/[^/]+)+$')"
            - fieldPath: .holderPolicy.holder
              message: a LockTemplate cannot have a standing holder; remove holderPolicy.holder
              rule: "!has(self.holderPolicy) || !has(self.holderPolicy.holder)"
        title: LockTemplate
        type: object
        x-kubernetes-validations:
        - message: metadata.name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
