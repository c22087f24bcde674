# A tag such as v0.1.0 publishes the image, and attaches the wheel and the chart to a GitHub release.
#
# The repository variable IMAGE names where the image goes, as HOST/PATH. For a registry other than GitHub's own,
# also set the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Check the tag and the settings
        env:
          IMAGE: ${{ vars.IMAGE }}
        run: |
          : "${IMAGE:?set the repository variable IMAGE}"
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" pyproject.toml
          grep -Fx "version: $version" charts/kyarn/Chart.yaml
          grep -Fx "appVersion: $version" charts/kyarn/Chart.yaml
      - run: make test

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Build and push the image
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:${GITHUB_REF_NAME#v}" --push \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Build the chart and the wheel, with that image as their default
        run: |
          sed -i -e "s|^  repository: kyarn$|  repository: $IMAGE|" -e "s|^  tag: dev$|  tag: \"${GITHUB_REF_NAME#v}\"|" \
            charts/kyarn/values.yaml
          make tools
          hack/run helm template charts/kyarn | grep -F "$IMAGE:${GITHUB_REF_NAME#v}"
          hack/run helm package charts/kyarn --destination dist
          .venv/bin/pip wheel --no-deps --no-build-isolation --wheel-dir dist .
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
