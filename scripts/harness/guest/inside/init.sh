# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# shellcheck shell=sh
# The guest's first process. It makes the host's files the guest's root, under a
# layer in memory that takes every write, and starts the agent there.
set -e
/busybox mkdir -p /bin /host /layers /new
/busybox --install -s /bin

# Defines modules_dir, python and mount_shares.
# shellcheck source=/dev/null
. /settings

for module in /modules/*; do
	# A kernel with the drivers built in needs none.
	[ ! -e "$module" ] || insmod "$module"
done

# mount_9p TAG FOLDER OPTIONS
mount_9p() {
	mkdir -p "$2"
	mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

# mount_layer NAME LOWER FOLDER
mount_layer() {
	mkdir -p "/layers/$1" "/layers/$1.work" "$3"
	mount -t overlay -o "lowerdir=$2,upperdir=/layers/$1,workdir=/layers/$1.work" "$1" "$3"
}

mount_9p host /host ro,cache=loose
mount -t tmpfs -o mode=755 layers /layers
mount_layer root /host /new
mount_layer modules "/host${modules_dir:?}" /new/lib/modules

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t debugfs debugfs /new/sys/kernel/debug
mount -t tracefs tracefs /new/sys/kernel/tracing
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/pts /new/dev/shm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs -o mode=755 run /new/run
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
mount_shares

hostname zwarp-guest
ip link set lo up
cp /agent.py /new/run/agent.py

if [ -n "${with_systemd-}" ]; then
	mkdir -p /new/run/systemd/system/multi-user.target.wants
	printf '[Service]\nExecStart=%s -I -S /run/agent.py\n' "${python:?}" \
		>/new/run/systemd/system/agent.service
	ln -s ../agent.service /new/run/systemd/system/multi-user.target.wants
	exec switch_root /new /lib/systemd/systemd
fi

# The shell stays, to reap orphans.
# shellcheck disable=SC2016
exec switch_root /new /bin/sh -c '"$0" -I -S /run/agent.py; exit' "${python:?}"
