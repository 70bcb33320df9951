# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# shellcheck shell=sh
# Sourced by the scripts in this folder, to reach the Python that does the work.

# A minimal Debian has no Python, or one without its standard library.
install_python() {
	if ! command -v apt-get >/dev/null; then
		echo "$0: Python 3.9 or later is missing; please install it" >&2
		exit 1
	fi
	echo "==> Installing python3" >&2
	if [ "$(id -u)" = 0 ]; then
		set -- env
	elif command -v sudo >/dev/null; then
		set -- sudo env
	else
		echo "$0: python3 is missing; as root, run: apt-get install python3" >&2
		exit 1
	fi
	"$@" apt-get -qq update </dev/null >&2 || true
	"$@" DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
		install --no-install-recommends python3 </dev/null >/dev/null
}

# launch MODULE [ARGUMENT...]
launch() {
	# The distribution's own Python comes first, since it sees the packaged modules.
	python=/usr/bin/python3
	command -v apt-get >/dev/null || [ -x $python ] || python=python3
	$python -I -c 'import ctypes, graphlib' 2>/dev/null || install_python
	exec $python -I -c '
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module(sys.argv.pop(1), run_name="__main__")' "$scripts" "$@"
}

scripts=$(dirname "$(readlink -f "$0")")
