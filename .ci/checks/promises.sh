#!/bin/sh
# Fails if any line that was ever committed to a list of promised names is missing from it now.
set -eu
status=0
for list in $(git log --format= --name-only -- '.ci/promise/*.txt' | sort -u); do
	if git log --format= --patch -- "$list" | sed -n '/^+++ /d; s/^+//p' | grep -vxFf "$list" || [ ! -e "$list" ]; then
		echo "$list may only grow, and has lost the lines above" >&2
		status=1
	fi
done
exit $status
