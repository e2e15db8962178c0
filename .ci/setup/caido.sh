#!/bin/sh
# Installs Caido's own client, which the tests run against the stand-in.
set -eu
cd "$(dirname "$0")/../../gateway/internal/caidoapi/testdata/client"
npm ci --ignore-scripts --no-audit --no-fund
