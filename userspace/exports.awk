# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Reads exports.txt.
#
#   -v make=versions    writes the engine's version script
#   -v make=rdmacm      writes that of the library which only bears librdmacm's name
#   -v make=refusals    writes C for whatever the engine does not define, and for the older versions

function refuse(name, kind) {
	if (kind == "data")
		return sprintf("long %s;", name)
	if (kind == "void")
		return sprintf("long %s(PARAMETERS) { return 0; }", name)
	return sprintf("long %s(PARAMETERS) { errno = EOPNOTSUPP; return %s; }", name, failure[kind])
}

# A symbol has one version, so each further one takes a function of its own.
function add_version(name, kind, version,    alias) {
	alias = "zw_alias_" ++aliases
	if (sub(/^!/, "", version) || kind == "data")
		print refuse(alias, kind)
	else
		printf "long %s(PARAMETERS) { return %s(a, b, c, d, e, f); }\n", alias, name
	printf "__asm__(\".symver %s, %s@%s\");\n", alias, name, version
}

BEGIN {
	failure["null"] = 0
	failure["minus"] = -1
	failure["error"] = "EOPNOTSUPP"
	if (make == "refusals")
		print "#include <errno.h>\n#define PARAMETERS long a, long b, long c, long d, long e, long f"
	# What stands in for another library's function has to stay without a version. This comes first,
	# since the loader gives the first version to a caller that names none.
	if (make == "versions")
		print "ZWARP_PRIVATE {\nlocal:\n\t_Z*;\n\tzw_*;\n};"
}

/^[A-Z]/ {
	count = split($0, versions)
	if (!($1 in names))
		order[++nodes] = $1
	names[$1] = names[$1] ""
}

/^\t/ {
	for (field = 2; field <= NF; field++) {
		names[versions[1]] = names[versions[1]] "\t" $field ";\n"
		if (make != "refusals")
			continue
		print "__attribute__((weak)) " refuse($field, $1)
		for (older = 2; older <= count; older++)
			add_version($field, $1, versions[older])
	}
}

END {
	for (node = 1; node <= nodes; node++) {
		if (make == "versions")
			printf "%s {\nglobal:\n%s};\n", order[node], names[order[node]]
		if (make == "rdmacm" && order[node] ~ /^RDMACM/)
			printf "%s {};\n", order[node]
	}
}
