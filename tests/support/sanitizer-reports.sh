#!/usr/bin/env bash
# sanitizer-reports.sh clear|check: CTest runs this in a sanitized build's folder, before the tests and after them.
set -euo pipefail
shopt -s nullglob
reports=(reports/*)

if [ "$1" = clear ]; then
  mkdir -p reports
  rm -f "${reports[@]}"
elif [ ${#reports[@]} -gt 0 ]; then
  tail --verbose --lines=+1 "${reports[@]}"
  echo "A sanitizer reported in ${#reports[@]} processes; the reports are in $PWD/reports"
  exit 1
fi
