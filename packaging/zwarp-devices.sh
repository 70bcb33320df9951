#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Makes the devices that the administrator has listed. udev runs it for each new interface.
set -uf
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
# Names are bytes.
export LC_ALL=C

list=/etc/zwarp-devices.conf
usage="usage: zwarp-devices [NETDEV]

Makes the RDMA devices that $list lists, or only that on NETDEV.
Each line there has a device's name and its network interface, as in \"zwarp0 eth0\".
That makes an iWARP link, and \"zwarp0 eth0 roce\" a RoCE link."
utf16_little=$(printf '\377\376')
utf16_big=$(printf '\376\377')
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

refuse_line() {
	fail "$list, line $number: $1"
}

is_interface() {
	case $1 in
	. | .. | */*) false ;;
	*) [ -d "/sys/class/net/$1" ] ;;
	esac
}

# Prints the lines without comments, with what editors add taken out.
read_list() {
	sed 's/^\xef\xbb\xbf//; s/\xc2\xa0/ /g; s/\r*$//; s/\r/\n/g' $list |
		sed 's/\(^\|[[:space:]]\)#.*//'
}

# spelling_of NETDEV: the interface that has this name in another letter case, if there is one.
spelling_of() {
	find /sys/class/net/ -mindepth 1 -maxdepth 1 -printf '%f\n' | grep -ixF -m 1 -e "$1"
}

# mistake_in NAME NETDEV: why an interface that is not there is not one to wait for, if it is not.
mistake_in() {
	case $2 in
	*'#'*) printf 'there is no interface "%s"; a comment needs a space before its #' "$2" ;;
	*,?*) printf 'there is no interface "%s"; give each interface a line of its own' "$2" ;;
	*[/:=,\;\"\'*?]*) printf 'there is no interface "%s"; give the name alone, as ip link shows it' "$2" ;;
	*[!\ -~]*) printf 'there is no interface "%s", which has a character that is not printable ASCII' "$2" ;;
	*)
		if ip link show dev "$2" 2>/dev/null | grep -qxF -e "    altname $2"; then
			printf '%s is an altname; give the first name that ip link shows' "$2"
		elif [ ${#2} -gt 15 ]; then
			printf '"%s" is too long for an interface, whose name has at most 15 bytes' "$2"
		elif other=$(spelling_of "$2"); then
			printf 'there is no interface %s, but there is %s; letter case matters' "$2" "$other"
		elif is_interface "$1"; then
			printf 'there is no interface %s, but there is %s; the name of the device comes first' "$2" "$1"
		fi
		;;
	esac
}

# type_of KIND: what rdma link calls it. Fails if there is no such kind.
type_of() {
	case $1 in
	'' | [Ii][Ww][Aa][Rr][Pp] | [Zz][Ww][Aa][Rr][Pp]) echo zwarp ;;
	[Rr][Oo][Cc][Ee] | [Zz][Ww][Aa][Rr][Pp]_[Rr][Oo][Cc][Ee]) echo zwarp_roce ;;
	*) false ;;
	esac
}

# check_kind NAME NETDEV TYPE
check_kind() {
	case $3:$(cat "/sys/class/infiniband/$1/node_desc") in
	zwarp_roce:zwarp*RoCE) return ;;
	zwarp:zwarp*RoCE) other='a RoCE' ;;
	zwarp:zwarp*) return ;;
	zwarp_roce:zwarp*) other='an iWARP' ;;
	*)
		refuse_line "cannot make $1 on $2: a device of another driver has that name"
		return
		;;
	esac
	refuse_line "$1 is $other link now; to change its kind, first run: rdma link delete $1"
}

# check_existing NAME NETDEV TYPE
check_existing() {
	case "$(rdma -- link show "$1/1") " in
	*" netdev $2 "*) check_kind "$@" ;;
	*) refuse_line "cannot make $1 on $2: a device on another interface has that name" ;;
	esac
}

# create NAME NETDEV TYPE
create() {
	if said=$(rdma -- link add "$1" type "$3" netdev "$2" 2>&1); then
		case $1 in
		*[,:=\;\"\']*) tell "$list, line $number: the punctuation in $1 is now part of the device's name" ;;
		esac
		return
	fi
	case $3:$said in
	*'File exists'*) refuse_line "cannot make $1 on $2 ($said): that interface has a device of this kind already" ;;
	zwarp_roce:*'not supported'*)
		refuse_line "cannot make $1 on $2: a RoCE link needs an Ethernet interface; write \"$1 $2 iwarp\" for an iWARP link"
		;;
	zwarp_roce:*'already in use'*)
		refuse_line "cannot make $1 on $2 ($said): a RoCE link needs the second UDP port of the module's range; an iWARP link does not"
		;;
	*) refuse_line "cannot make $1 on $2 ($said); see dmesg, and zwarp doctor" ;;
	esac
}

# add NAME NETDEV TYPE
add() {
	if ! is_interface "$2"; then
		tell "there is no interface $2 now; $1 is made when it appears"
	elif [ -e "/sys/class/infiniband/$1" ]; then
		check_existing "$@"
	else
		create "$@"
	fi
}

# fault_in NAME NETDEV KIND: why the line cannot be used, if it cannot.
fault_in() {
	if [ "${1#"$utf16_little"}" != "$1" ] || [ "${1#"$utf16_big"}" != "$1" ]; then
		printf 'the file is in UTF-16; save it as UTF-8'
	elif [ -z "$2" ] || ! type_of "$3" >/dev/null; then
		printf 'expected a name, an interface and perhaps roce or iwarp, as in "zwarp0 eth0 roce", but found "%s"' \
			"$1${2:+ $2}${3:+ $3}"
	elif [ ${#1} -gt 63 ] || [ "${1#*%}" != "$1" ]; then
		printf 'the name of a device has at most 63 bytes and no %%, unlike "%s"' "$1"
	elif ! is_interface "$2"; then
		mistake_in "$1" "$2"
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
while read -r name netdev kind; do
	number=$((number + 1))
	[ -n "$name" ] || continue
	# A wrong line is reported for any NETDEV, since udev may never name the one that it has.
	fault=$(fault_in "$name" "$netdev" "$kind")
	if [ -n "$fault" ]; then
		refuse_line "$fault"
	elif [ "${1-$netdev}" = "$netdev" ]; then
		add "$name" "$netdev" "$(type_of "$kind")"
	fi
done <<EOF
$(read_list)
EOF
exit $status
