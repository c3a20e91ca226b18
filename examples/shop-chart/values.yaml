image: busybox:1.37
# Change this with each migration. One that has succeeded is not run again.
schemaVersion: v1
# Replace registry.example.com/distlock with the image that you pushed.
distlockImage: registry.example.com/distlock:0.2.0
