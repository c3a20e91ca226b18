# A GitHub Actions workflow that has the staging environment to itself from its deploy until its tests have ended.
# The runner needs `distlock` on its PATH, and a kubeconfig with the role distlock-contender.
# The lock `staging` must exist in that kubeconfig's namespace.
name: staging
on: push
jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Take the lock
        run: |
          claim=$(distlock acquire staging --ttl 15m --timeout 1h --holder "run $GITHUB_RUN_ID")
          echo "CLAIM=$claim" >>"$GITHUB_ENV"
      - name: Deploy
        timeout-minutes: 10
        run: ./deploy.sh
      - name: Renew the lock
        run: distlock renew "$CLAIM" --ttl 45m
      - name: Test
        timeout-minutes: 40
        run: ./test.sh
      - name: Release the lock
        if: always()
        run: if [ -n "$CLAIM" ]; then distlock release "$CLAIM"; fi
