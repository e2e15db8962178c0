#!/bin/sh
# Builds the gateway image without pulling anything: build.sh [TAG]
#
# OUTLATCH_BINARY names a static Linux binary to use instead of building one,
# and OUTLATCH_ROOTS the PEM file of roots that the gateway will trust.
set -eu

fail() {
	echo "build.sh: $1" >&2
	exit 1
}

here=$(cd "$(dirname "$0")" && pwd)
tag=${1:-outlatch}

if [ -z "${OUTLATCH_ROOTS:-}" ]; then
	for OUTLATCH_ROOTS in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
		[ ! -s "$OUTLATCH_ROOTS" ] || break
	done
fi
[ -s "$OUTLATCH_ROOTS" ] || fail "no root certificates at $OUTLATCH_ROOTS; name a PEM file in OUTLATCH_ROOTS"
arch=$(docker version --format '{{.Server.Arch}}') || fail "needs the docker command and a running engine"

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
trap 'exit 1' INT TERM
umask 022
root=$context/root
mkdir -p "$root/usr/local/bin" "$root/etc/ssl/certs" "$root/etc/outlatch" "$root/run/outlatch" "$root/tmp" "$context/state"
chmod 1777 "$root/run/outlatch" "$root/tmp"
cat "$OUTLATCH_ROOTS" >"$root/etc/ssl/certs/ca-certificates.crt"
if [ -n "${OUTLATCH_BINARY:-}" ]; then
	install -m 755 "$OUTLATCH_BINARY" "$root/usr/local/bin/outlatch"
else
	(cd "$here/../.." && CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags '-s -w' -o "$root/usr/local/bin/outlatch" ./cmd/outlatch)
fi
cp "$here/Dockerfile" "$context"
docker build --tag "$tag" "$context"
