#!/bin/sh
# Usage: node.sh HOST COMMAND...
# Open MPI runs this in place of ssh. The command gets a host name of its own, so Open MPI takes it to be on another node.
host=$1
shift
exec unshare --uts sh -c "hostname $host && $*"
