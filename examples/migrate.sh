#!/bin/sh
# A checked migration: each file is changed in a worktree of its own, and lands only if it still
# compiles and the old API is gone from it. Further arguments go to depute: try --limit 3 first.
#
#   examples/migrate.sh --limit 3
set -eu
git grep -l 'os\.path\.' -- '*.py' | depute map --items - --agent editor --mode edit \
    --prompt 'In {item}, replace os.path with pathlib. Keep its behaviour, and touch no other file.' \
    --isolation worktree \
    --check 'python3 -m py_compile {item} && ! grep -n "os\.path\." {item}' \
    "$@"
