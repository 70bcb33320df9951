#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Makes the devices that the administrator has listed. udev runs it for each new interface.
set -uf
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin

list=/etc/zwarp-devices.conf
usage="usage: zwarp-devices [NETDEV]

Makes the RDMA devices that $list lists, or only that on NETDEV.
Each line there has a device's name and its network interface, as in \"zwarp0 eth0\"."
status=0

tell() {
	printf 'zwarp-devices: %s\n' "$1" >&2
	# udev shows a program's output only when it is being debugged.
	[ -z "${SUBSYSTEM-}" ] || logger -t zwarp-devices -p daemon.err -- "$1"
}

fail() {
	tell "$1"
	status=1
}

# add NAME NETDEV
add() {
	if [ ! -e "/sys/class/net/$2" ]; then
		tell "there is no interface $2 now; $1 is made when it appears"
	elif [ -e "/sys/class/infiniband/$1" ]; then
		case "$(rdma link show "$1/1") " in
		*" netdev $2 "*) ;;
		*) fail "cannot make $1 on $2: a device on another interface has that name" ;;
		esac
	elif ! said=$(rdma link add "$1" type zwarp netdev "$2" 2>&1); then
		fail "cannot make $1 on $2 ($said); see dmesg, and zwarp doctor"
	fi
}

case $#:${1-} in
1:-h | 1:--help)
	echo "$usage"
	exit
	;;
0: | 1:[!-]*) ;;
*)
	echo "$usage" >&2
	exit 2
	;;
esac
if [ ! -f $list ] || [ ! -r $list ]; then
	fail "cannot read $list; see zwarp-devices --help"
	exit $status
fi

number=0
while read -r name netdev rest; do
	number=$((number + 1))
	if [ -z "$name" ]; then
		continue
	elif [ -z "$netdev" ] || [ -n "$rest" ]; then
		fail "$list, line $number: expected a name and an interface, as in \"zwarp0 eth0\""
	elif [ "${1-$netdev}" = "$netdev" ]; then
		add "$name" "$netdev"
	fi
done <<EOF
$(LC_ALL=C sed '1s/^\xef\xbb\xbf//; s/\r$//; s/\(^\|[[:space:]]\)#.*//' $list)
EOF
exit $status
