# Tests every change, and builds the wheel and the images. A tag such as v1.2.3 publishes them:
# the images to this repository's container registry, and the wheel to a release.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: .ci/run

  floors:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v5
      - run: make test-floors

  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Refuse a tag that is not the package's version
        if: github.ref_type == 'tag'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: pipx run build --wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  image:
    needs: [test, floors, wheel]
    runs-on: ${{ matrix.runner }}
    # A failure on ARM does not hold back the other images or the release.
    continue-on-error: ${{ matrix.tag == 'cu130-arm64' }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {tag: cu126, cuda: cu126, runner: ubuntu-24.04}
          - {tag: cu130, cuda: cu130, runner: ubuntu-24.04}
          - {tag: cu130-arm64, cuda: cu130, runner: ubuntu-24.04-arm}
    env:
      CUDA: ${{ matrix.cuda }}
      TAG: ${{ matrix.tag }}
    steps:
      - uses: actions/checkout@v5
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/hostedtoolcache
      - name: Build
        run: >-
          docker build --tag headlight --build-arg "CUDA=$CUDA" --build-arg VIRTUALGL=3.1.4
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Train the demo in it
        run: >-
          docker run --rm --init --shm-size 1g --env HEADLIGHT_DISPLAY=xorg-dummy
          headlight headlight train --max-steps 2000
      - name: Draw a test frame through VirtualGL
        run: >-
          docker run --rm --init --env HEADLIGHT_DISPLAY=software
          headlight vglrun -d egl0 python -m headlight_xorg.gpu.probes.frame glx
      - name: Publish
        if: github.ref_type == 'tag'
        env:
          TOKEN: ${{ github.token }}
        run: |
          echo "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          for tag in "${GITHUB_REF_NAME#v}-$TAG" "$TAG"; do
            docker tag headlight "ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
            docker push "ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
          done

  release:
    if: github.ref_type == 'tag'
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
      - run: gh release create "$GITHUB_REF_NAME" ./*.whl --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
