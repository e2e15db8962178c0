#!/bin/sh
# Installs the tools that lint and type-check the console.
set -eu
cd "$(dirname "$0")/../console"
npm ci --ignore-scripts --no-audit --no-fund
