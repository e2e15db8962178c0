#!/bin/sh
# The lab's engine cannot pull, so the Debian image that stands in for Strix's is made here, once.
set -eu
archive=${XDG_CACHE_HOME:-$HOME/.cache}/outlatch-tests/debian.tar
[ -s "$archive" ] && exit
mkdir -p "${archive%/*}"
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
# In its own mount namespace, a failed debootstrap leaves nothing mounted.
unshare --mount debootstrap --variant=minbase --include=ca-certificates,curl,libnss3-tools,sudo bookworm "$root" >/dev/null
tar -C "$root" --exclude=./usr/share/doc --exclude=./usr/share/locale --exclude=./usr/share/man \
	--exclude='./var/cache/apt/*' --exclude='./var/lib/apt/lists/*' --exclude='./dev/*' -cf "$archive.new" .
mv "$archive.new" "$archive"
