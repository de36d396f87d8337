#!/bin/sh
# Usage: isolate.sh COMMAND...
# Runs the command in a network namespace that nothing else can reach, since MPI libraries listen on every interface.
# Open MPI's daemons refuse an address of loopback, so a veth pair inside the namespace provides another. Traffic to that
# address also goes over loopback.
exec unshare --map-root-user --net sh -ec '
	ip link add nodes type veth peer name unused
	ip address add 192.0.2.1/24 dev nodes
	for interface in lo nodes unused; do ip link set $interface up; done
	exec "$@"' sh "$@"
