name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

jobs:
  test:
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml
    with:
      all: true

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # the release and its files
      packages: write # the image and the chart
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Name the version and the image
        env:
          TAG: ${{ github.ref_name }}
          REPOSITORY: ${{ github.repository }}
        # A registry takes lower-case names only.
        run: printf '%s\n' "VERSION=${TAG#v}" "IMAGE=ghcr.io/${REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Check that the crate and the chart have the tag's version
        run: |
          expect() { grep -qxF "$2" "$1" || { echo "::error file=$1::the tag needs the line: $2"; exit 1; }; }
          expect Cargo.toml "version = \"$VERSION\""
          expect charts/distlock/Chart.yaml "version: $VERSION"
          expect charts/distlock/Chart.yaml "appVersion: $VERSION"

      - name: Build the image
        env:
          SOURCE: ${{ github.server_url }}/${{ github.repository }}
        run: docker build --tag "$IMAGE:$VERSION" --label "org.opencontainers.image.source=$SOURCE" .

      - name: Take the static binary from the image
        run: |
          mkdir dist
          docker cp "$(docker create "$IMAGE:$VERSION"):/distlock" distlock
          ./distlock --version
          tar --create --gzip --file "dist/distlock-$VERSION-linux-amd64.tar.gz" distlock LICENSE

      - name: Package the chart, with that image as its default
        run: |
          sed -i -e '/^  # Required/d' -e "s|^  repository: \"\"|  repository: $IMAGE|" charts/distlock/values.yaml
          helm package charts/distlock --destination dist
          helm template "dist/distlock-$VERSION.tgz" --kube-version 1.32.0 | grep -F "$IMAGE:$VERSION"

      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          ACTOR: ${{ github.actor }}
        working-directory: dist
        run: |
          docker login ghcr.io --username "$ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
          helm push "distlock-$VERSION.tgz" "oci://$IMAGE/charts"
          sha256sum distlock-* >SHA256SUMS
          gh release create "v$VERSION" --title "v$VERSION" --notes-file ../CHANGELOG.md distlock-* SHA256SUMS
