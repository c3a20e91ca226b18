---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: distributedlocks.distlock.dev
spec:
  group: distlock.dev
  names:
    kind: DistributedLock
    plural: distributedlocks
    shortNames:
    - dlock
    singular: distributedlock
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.backend
      name: Backend
      type: string
    - jsonPath: .status.holder
      name: Holder
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.madeFrom.id
      name: ID
      type: string
    - jsonPath: .status.fencingToken
      name: Token
      priority: 1
      type: string
    - jsonPath: .status.store.guarantee
      name: Guarantee
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Acquired")].message
      name: State
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A lock that the distlock operator acquires and renews in a store on behalf of
          its holders. Take it with `distlock run`, the pod label `distlock.dev/lock`, a
          LockClaim or `spec.holderPolicy.holder`.
        properties:
          spec:
            default: {}
            description: Where the lock is held and who may hold it. Every field is optional.
            properties:
              allowedNamespaces:
                description: >-
                  A label selector for the other namespaces that may take the lock. `{}` selects
                  all; by default there are none. If a namespace stops matching, its waiters are
                  rejected and its holders may finish.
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
                description: >-
                  The store that holds the lock; set exactly one. A new address or password
                  applies at once. A new kind of store, recipe or table applies once the current holders
                  have finished, and nothing is granted until then.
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
                description: Who may hold the lock.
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
                  The key, row, path or Kubernetes Lease name in the store, used exactly as
                  given. Set it if an application shares the lock. Defaults to `distlock-NAME` for the
                  Lease backend, `/distlock/NAMESPACE/NAME` for ZooKeeper and
                  `distlock:NAMESPACE:NAME` elsewhere. A new key applies once the current holders have finished, and
                  nothing is granted until then.
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
              leaseDurationSeconds:
                default: 30
                description: >-
                  How long the lock stays held after its holder or the operator stops responding.
                  Holders survive an outage of up to half this time. An edit applies from the next
                  grant.
                format: int32
                maximum: 86400.0
                minimum: 2.0
                type: integer
              madeFrom:
                description: >-
                  Set by the operator on a lock that it created from a LockTemplate. The operator
                  keeps the rest of the spec in step with the template. `$(ID)` in `key` stands
                  for the ID.
                nullable: true
                properties:
                  id:
                    description: The ID.
                    maxLength: 253
                    minLength: 1
                    type: string
                  template:
                    description: The LockTemplate's name.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - id
                - template
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .key
              message: "with the kubernetes backend, key is the name of a Kubernetes Lease: at most 253 lower-case letters, digits, '-' and '.'"
              rule: "!has(self.key) || !has(self.backend.kubernetes) || (size(self.key) <= 253 && self.key.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'))"
            - fieldPath: .key
              message: with the zookeeper backend, key is a path such as /locks/orders
              rule: "!has(self.key) || !has(self.backend.zookeeper) || self.key.matches('^(/[^/]+)+$')"
            - fieldPath: .madeFrom
              message: madeFrom cannot change
              rule: >-
                has(self.madeFrom) == has(oldSelf.madeFrom) && (!has(self.madeFrom) ||
                self.madeFrom == oldSelf.madeFrom)
            - fieldPath: .key
              message: with madeFrom, key must contain $(ID), and the kubernetes backend takes no key
              rule: "!has(self.madeFrom) || !has(self.key) || (self.key.contains('$(ID)') && !has(self.backend.kubernetes))"
          status:
            default: {}
            description: Who holds the lock. Only the operator writes this.
            properties:
              backend:
                description: The kind of store.
                nullable: true
                type: string
              closedTenure:
                description: >-
                  The previous owner of the key. Any operator may remove it from the store once
                  its holders are gone.
                nullable: true
                properties:
                  id:
                    description: "The owner that the store shows: a UUID that is never used again."
                    type: string
                  leaseSeconds:
                    description: >-
                      The expiry that each renewal sets in the store. It never decreases, so that a
                      late renewal cannot make the key expire sooner.
                    format: int32
                    type: integer
                required:
                - id
                - leaseSeconds
                type: object
              completed:
                description: The last 64 `once` IDs that succeeded, oldest first.
                items:
                  description: Work that has succeeded, and is not to run again.
                  properties:
                    fencingToken:
                      description: The fencing token with which the work succeeded.
                      pattern: ^[0-9]{1,19}$
                      type: string
                    id:
                      description: The claim's `once` ID.
                      type: string
                  required:
                  - fencingToken
                  - id
                  type: object
                type: array
              conditions:
                description: "`Ready`: the spec is valid and the store answers. `Acquired`: this lock has a holder. If `holderPolicy.holder` is set, `Acquired` is true only while that holder has the lock."
                items:
                  description: One aspect of the resource's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that this condition is based on.
                      format: int64
                      type: integer
                    reason:
                      description: Why, as one CamelCase word for programs.
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      description: The condition's name.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expiresAt:
                description: >-
                  That holder's hold is valid at least until this time, by the operator's clock.
                  It is not updated at every renewal.
                format: date-time
                nullable: true
                type: string
              fencingToken:
                description: "That holder's fencing token: a decimal number that is higher than that of every earlier grant of this key."
                nullable: true
                pattern: ^[0-9]{1,19}$
                type: string
              history:
                description: The last 5 holds that ended, oldest first.
                items:
                  description: A hold that has ended.
                  properties:
                    acquiredAt:
                      description: When it was granted.
                      format: date-time
                      type: string
                    endedAt:
                      description: When the operator learned that it had stopped.
                      format: date-time
                      type: string
                    fencingToken:
                      description: Its fencing token.
                      pattern: ^[0-9]{1,19}$
                      type: string
                    forcedBy:
                      description: Who forced its release, as reported by their client.
                      nullable: true
                      type: string
                    name:
                      description: The holder's display name.
                      type: string
                    outcome:
                      description: "`Released`, `AssumedStopped`, or why it was asked to stop."
                      type: string
                    releasedBy:
                      description: Who ran `distlock release` on a hand-written claim, as reported by their client.
                      nullable: true
                      type: string
                  required:
                  - acquiredAt
                  - endedAt
                  - fencingToken
                  - name
                  - outcome
                  type: object
                type: array
              holder:
                description: >-
                  The holder that has held the lock longest. Absent if there is none, even while
                  another cluster or application holds the key.
                nullable: true
                type: string
              holders:
                description: All holders, oldest first.
                items:
                  description: One holder of the lock.
                  properties:
                    acquiredAt:
                      description: When it was granted.
                      format: date-time
                      type: string
                    claim:
                      description: The LockClaim's name.
                      nullable: true
                      type: string
                    claimUID:
                      description: The LockClaim's UID, which identifies the holder.
                      nullable: true
                      type: string
                    expiresAt:
                      description: >-
                        The hold is valid at least until this time, by the operator's clock. It is not
                        updated at every renewal.
                      format: date-time
                      type: string
                    fencingToken:
                      description: This grant's fencing token; 0 for a pod that started without a grant.
                      pattern: ^[0-9]{1,19}$
                      type: string
                    finished:
                      description: >-
                        True if it has finished, but the lock stays taken until `minHoldSeconds` have
                        passed.
                      type: boolean
                    forcedBy:
                      description: Who forced its release, as reported by their client.
                      nullable: true
                      type: string
                    keepAlive:
                      description: "What ends the hold. `Heartbeat`: its heartbeats stop. `Pod`: its pod ends. `Manual`: a person or a time limit."
                      enum:
                      - Manual
                      - Heartbeat
                      - Pod
                      type: string
                    leaseMilliseconds:
                      description: The lease duration, which stays the same for the whole hold.
                      format: int64
                      type: integer
                    mode:
                      description: Whether it holds the lock alone, or with other `Shared` holders.
                      enum:
                      - Exclusive
                      - Shared
                      type: string
                    name:
                      description: The holder's display name.
                      type: string
                    namespace:
                      description: The namespace of its claim, and of its pod.
                      nullable: true
                      type: string
                    node:
                      description: That pod's node, once it has one.
                      nullable: true
                      type: string
                    once:
                      description: The claim's `once` ID.
                      nullable: true
                      type: string
                    pod:
                      description: The pod's name, if it took the lock with the label `distlock.dev/lock`.
                      nullable: true
                      type: string
                    podGraceSeconds:
                      description: That pod's termination grace period.
                      format: int32
                      nullable: true
                      type: integer
                    podUID:
                      description: That pod's UID.
                      nullable: true
                      type: string
                    renewal:
                      description: The number of the renewal that set `ttlSeconds`.
                      format: int32
                      nullable: true
                      type: integer
                    renewedAt:
                      description: "When that renewal was accepted. For display only: the operator times the limit on a monotonic clock."
                      format: date-time
                      nullable: true
                      type: string
                    silence:
                      description: >-
                        How long it has gone without a heartbeat, saved so that a restarted operator
                        can go on counting. For a holder with `ttlSeconds`, how long it has held the lock.
                      nullable: true
                      properties:
                        heartbeat:
                          description: >-
                            The heartbeat or renewal number from which the time is counted. Absent if it is
                            counted from the grant, or from the request to stop.
                          nullable: true
                          type: string
                        milliseconds:
                          description: At least this much time has passed.
                          format: int64
                          type: integer
                      required:
                      - milliseconds
                      type: object
                    stopping:
                      description: >-
                        Why it was asked to stop. Nobody takes its place until it has stopped, or its
                        time to stop has run out.
                      nullable: true
                      type: string
                    ttlSeconds:
                      description: >-
                        The hold's time limit, counted from `renewedAt` if that is set, or else from
                        `acquiredAt`.
                      format: int32
                      nullable: true
                      type: integer
                    waitedMilliseconds:
                      default: 0
                      description: How long it waited for the lock, as seen by the operator that granted it.
                      format: int64
                      type: integer
                  required:
                  - acquiredAt
                  - expiresAt
                  - fencingToken
                  - keepAlive
                  - leaseMilliseconds
                  - mode
                  - name
                  type: object
                type: array
              initialized:
                description: >-
                  True once the operator has taken over the holders and `once` IDs of any earlier
                  lock of this name.
                type: boolean
              key:
                description: The key, row, path or Kubernetes Lease name in the store.
                nullable: true
                type: string
              lastFencingToken:
                description: >-
                  The highest fencing token issued. Kept while the lock is free, so that tokens
                  keep rising even if the store loses its data.
                nullable: true
                pattern: ^[0-9]{1,19}$
                type: string
              location:
                description: >-
                  The backend and key in use, or last used. After an edit to either, current
                  holders keep using these.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              newestGranted:
                description: "With `queue: NewestOnly`, up to 16 of the newest requests that were granted. An older request that arrives after them is rejected."
                items:
                  description: What decides whether one request supersedes another.
                  properties:
                    jobUID:
                      description: The UID of the pod's Job. All pods of one Job count as one request.
                      nullable: true
                      type: string
                    mode:
                      description: Its mode.
                      enum:
                      - Exclusive
                      - Shared
                      type: string
                    namespace:
                      description: The namespace of its claim.
                      type: string
                    priority:
                      description: Its priority.
                      format: int32
                      type: integer
                    requestedAt:
                      description: >-
                        When the request was made, or for a Job's pod when the Job was created, by the
                        API server's clock.
                      format: date-time
                      type: string
                    ticket:
                      description: >-
                        Orders requests that were made in the same second. Absent if their order is not
                        known.
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - mode
                  - namespace
                  - priority
                  - requestedAt
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: >-
                  The `metadata.generation` that this status is based on; -1 until the operator
                  has seen the lock.
                format: int64
                type: integer
              standing:
                description: >-
                  The place of `holderPolicy.holder` in the queue, which it keeps even if its
                  claim is deleted.
                nullable: true
                properties:
                  ended:
                    description: >-
                      True once `maxHoldSeconds` has ended its hold. It queues again only if
                      `holderPolicy.holder` is given another name.
                    type: boolean
                  holder:
                    description: The value of `holderPolicy.holder` when it joined the queue.
                    type: string
                  ticket:
                    description: It queues behind every claim whose `status.ticket` is this or lower.
                    format: int64
                    type: integer
                required:
                - holder
                - ticket
                type: object
              store:
                description: How reliably the store keeps the lock.
                nullable: true
                properties:
                  effectiveLeaseMilliseconds:
                    description: >-
                      The lease duration that holders get, if the store allows less than
                      `leaseDurationSeconds`.
                    format: int64
                    nullable: true
                    type: integer
                  guarantee:
                    description: "`Consensus`: a held key survives the loss of a minority of servers. `DurableServer`: it survives a restart of the server, but perhaps not a failover. `BestEffort`: a restart, failover or eviction can drop it. `Session`: it lasts only as long as the operator's connection, so restarting the operator also frees it."
                    enum:
                    - Consensus
                    - DurableServer
                    - BestEffort
                    - Session
                    type: string
                  table:
                    description: The SQL table that holds the key, as `schema.table`.
                    nullable: true
                    type: string
                  warning:
                    description: >-
                      A problem in the store that can drop a held key, weaken fencing tokens or block
                      the lock, and how to fix it.
                    nullable: true
                    type: string
                required:
                - guarantee
                type: object
              tenure:
                description: >-
                  The owner under which the operator now holds the key in the store. It stays the
                  same while the key is held without a break.
                nullable: true
                properties:
                  id:
                    description: "The owner that the store shows: a UUID that is never used again."
                    type: string
                  leaseSeconds:
                    description: >-
                      The expiry that each renewal sets in the store. It never decreases, so that a
                      late renewal cannot make the key expire sooner.
                    format: int32
                    type: integer
                required:
                - id
                - leaseSeconds
                type: object
              waiting:
                description: How many claims are waiting, not counting those whose heartbeats have stopped.
                format: int32
                nullable: true
                type: integer
            type: object
            x-kubernetes-map-type: atomic
        title: DistributedLock
        type: object
        x-kubernetes-validations:
        - message: metadata.name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    selectableFields:
    - jsonPath: .status.holder
    - jsonPath: .status.backend
    served: true
    storage: true
    subresources:
      status: {}
