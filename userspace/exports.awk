# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Reads `nm -D --defined-only` of libibverbs and librdmacm, whose place the engine takes. A program
# or a vendor's library starts only if all of their names exist, in the same versions.
#
#   -v make=versions    writes the linker's version script
#   -v make=refusals    writes C that fails with EOPNOTSUPP, for whatever the engine does not define

function failure(name) {
	if (name ~ /^(ibv|_*verbs)_(.*_)?(alloc|create|import|open|reg)_/ && name !~ /^ibv_cmd_/)
		return 0	# a null pointer
	return name ~ /^r|_read_.*file/ ? -1 : "EOPNOTSUPP"
}

BEGIN {
	if (make == "refusals")
		print "#include <errno.h>"
}

split($3, part, "@@") == 2 && $2 != "A" {
	names[part[2]] = names[part[2]] "\t" part[1] ";\n"
	if (make != "refusals")
		next
	if ($2 == "T")
		printf "__attribute__((weak)) long %s(void) { errno = EOPNOTSUPP; return %s; }\n",
		       part[1], failure(part[1])
	else
		printf "long %s;\n", part[1]
}

END {
	if (make != "versions")
		exit
	for (version in names)
		printf "%s {\nglobal:\n%s};\n", version, names[version]
	# What stands in for another library's function has to stay without a version.
	print "ZWARP_PRIVATE {\nlocal:\n\t_Z*;\n\tzw_*;\n};"
}
