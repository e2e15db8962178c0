#!/bin/sh
# Lints the console, and type-checks it against the API's own OpenAPI document.
set -eu
cd "$(dirname "$0")/../.."
tools=$PWD/.ci/console
cache=$tools/node_modules/.cache
PATH=$tools/node_modules/.bin:$PATH

mkdir -p "$cache"
go test -count=1 -run OpenAPI ./gateway/internal/httpapi -openapi "$cache/openapi.json"
openapi-typescript "$cache/openapi.json" --output "$cache/api.d.ts"
tsc --project "$tools"
eslint --config "$tools/eslint.config.js" --max-warnings 0 gateway/internal/console/assets
