#!/bin/sh
# Linked to as NAME, runs NAME.real and kills it should the caller die first,
# as a test does on a panic, a timeout or Ctrl-C. It keeps its process ID.
(
  while kill -0 "$PPID"; do
    kill -0 $$ || exit
    sleep 1
  done
  kill -KILL $$
) </dev/null >/dev/null 2>&1 &
exec "$0.real" "$@"
