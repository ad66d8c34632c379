#!/bin/sh
set -eu

if [ "${1:-}" = --config ]; then
  echo '{"configVersion": "v1", "beforeHelm": 10}'
  exit
fi

echo "{\"op\": \"add\", \"path\": \"/MODULE_KEY/greeting\", \"value\": \"Hello from $TARPAN_NAMESPACE\"}" >"$VALUES_JSON_PATCH_PATH"
