ARG BUILDER=golang:1.26-trixie
ARG BASE=debian:trixie-slim

# The compiler runs natively and cross-compiles for the target.
FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
ARG VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH \
    go build -trimpath -tags grpcnotrace -ldflags "-s -w -X main.version=$VERSION" -o /azdisk-csi ./cmd/azdisk-csi

FROM $BASE
# Before 1.47.2, e2fsck finds false errors in an ext4 that has orphan_file.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        btrfs-progs ca-certificates e2fsprogs mount util-linux xfsprogs \
    && dpkg --compare-versions "$(dpkg-query --show --showformat='${Version}' e2fsprogs)" ge 1.47.2 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/log/* \
    && ln -s azdisk-csi /azurediskplugin
COPY LICENSE /usr/share/doc/azdisk-csi/LICENSE
COPY --from=build /azdisk-csi /azdisk-csi
ARG VERSION
LABEL org.opencontainers.image.title=azdisk-csi \
      org.opencontainers.image.description="CSI driver for Azure data disks" \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION
ENTRYPOINT ["/azdisk-csi"]
