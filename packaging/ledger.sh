#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Installs files and keeps a record of them, so that uninstalling needs no build, takes
# nothing that a package owns, and leaves the folders that were there before.
#
#   ledger.sh DESTDIR PREFIX put PART MODE FOLDER SOURCE...
#   ledger.sh DESTDIR PREFIX write PART MODE FILE <CONTENT
#   ledger.sh DESTDIR PREFIX link PART TARGET FOLDER NAME...
#   ledger.sh DESTDIR PREFIX remove PART...
#
# The record has a list of files for each PART, and one of the folders that had to be made.
# Its paths leave out DESTDIR.
set -eu
umask 022

case $1 in
'' | /*) root=$1 ;;
*) root=./$1 ;;
esac
record=${2%/}/share/zwarp/installed
folders=$root$record/folders
action=$3
shift 3

make_folder() {
	missing='' folder=$1
	while [ -n "$folder" ] && [ ! -d "$root$folder" ]; do
		missing="$missing$folder
"
		folder=${folder%/*}
	done
	[ -z "$missing" ] || mkdir -p "$root$1"
	printf %s "$missing" >>"$folders"
}

# claim PART FILE
claim() {
	if [ "${2#/}" = "$2" ]; then
		printf 'Cannot install %s: the path must start with /\n' "$2" >&2
		exit 1
	fi
	make_folder "$record"
	make_folder "${2%/*}"
	grep -qsxF -e "$2" "$root$record/$1.files" || printf '%s\n' "$2" >>"$root$record/$1.files"
}

put() {
	part=$1 mode=$2 into=$3
	shift 3
	for source; do
		claim "$part" "$into/${source##*/}"
		install -T -m "$mode" "$source" "$root$into/${source##*/}"
	done
}

write() {
	claim "$1" "$3"
	rm -f "$root$3"
	cat >"$root$3"
	chmod "$2" "$root$3"
}

link() {
	part=$1 target=$2 into=$3
	shift 3
	for name; do
		claim "$part" "$into/$name"
		ln -sfT "$target" "$root$into/$name"
	done
}

remove_file() {
	# A package that is installed later takes the file over without a word.
	if [ -z "$root" ] && dpkg-query --search "$1" >/dev/null 2>&1; then
		printf 'Keeping %s, which a package owns\n' "$1"
		return
	fi
	rm -f "$root$1"
	case $root:$1 in
	:/lib/modules/*.ko)
		release=${1#/lib/modules/}
		release=${release%%/*}
		# That kernel may have gone since.
		[ ! -e "/lib/modules/$release/modules.dep" ] || depmod "$release"
		;;
	esac
}

remove_folders() {
	# Reversed, a folder comes before its parent.
	made=$(LC_ALL=C sort -ru "$folders")
	set -- "$root$record"/*.files
	[ -e "$1" ] || rm "$folders"
	printf '%s\n' "$made" | while IFS= read -r folder; do
		if [ -n "$folder" ] && [ -d "$root$folder" ] && [ ! -L "$root$folder" ]; then
			rmdir --ignore-fail-on-non-empty "$root$folder"
		fi
	done
}

remove() {
	if [ ! -e "$folders" ]; then
		printf 'Nothing to uninstall: make install has left no record in %s\n' "$root$record"
		return
	fi
	for part; do
		list=$root$record/$part.files
		[ -e "$list" ] || continue
		while IFS= read -r file; do
			remove_file "$file"
		done <"$list"
		rm "$list"
	done
	remove_folders
}

"$action" "$@"
