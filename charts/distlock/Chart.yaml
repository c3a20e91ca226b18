apiVersion: v2
name: distlock
description: Locks for pods and commands, held in Redis, SQL, ZooKeeper, memcached or a Kubernetes Lease
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [lock, mutex, semaphore, operator]
annotations:
  artifacthub.io/license: Apache-2.0
