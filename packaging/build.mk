# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

quote = '$(subst ','\'',$(1))'
# Not every shell expands the ~ in PREFIX=~/folder.
expanded = $(if $(filter ~ ~/%,$(firstword $(1))),$(HOME)$(patsubst ~%,%,$(1)),$(1))
absolute = $(shell realpath -ms -- $(call quote,$(call expanded,$(1))/))

# Installed files name it.
override PREFIX := $(call absolute,$(PREFIX))
VERSION = $(shell sed -n '1s/.*(\(.*\)).*/\1/p' debian/changelog)
UDEV_DIR ?= /lib/udev/rules.d

# Every install rule uses these. PART is "user" for what install-user installs, or else "system".
#   $(call put,PART,MODE,SOURCES,FOLDER)
#   $(call write,PART,MODE,FILE), from standard input
#   $(call link,PART,TARGET,NAMES,FOLDER)
LEDGER = sh packaging/ledger.sh $(call quote,$(call expanded,$(DESTDIR))) $(call quote,$(PREFIX))
put = $(LEDGER) put $(1) $(2) $(call quote,$(4)) $(3)
write = $(LEDGER) write $(1) $(2) $(call quote,$(3))
link = $(LEDGER) link $(1) $(2) $(call quote,$(4)) $(3)

# Puts a backslash before what a shell would trip over, as a .pc file needs, and doubles it for sed.
escaped = $$(printf %s $(call quote,$(1)) | LC_ALL=C sed 's|[^[:alnum:]\x80-\xff/._+@=,:~-]|\\\\\\&|g')
fill = sed "s|@VERSION@|$(VERSION)|; s|@PREFIX@|$(call escaped,$(PREFIX))|" $(1)

MAN_PAGES := $(wildcard Documentation/man/*.[1-8])

.PHONY: plain-prefix install-devices install-man install-pkg-config uninstall uninstall-user deb

install-module install-provider install-devices: | plain-prefix

plain-prefix:
	@test "$(call escaped,$(PREFIX)$(PROVIDER_DIR))" = $(call quote,$(PREFIX)$(PROVIDER_DIR)) || { \
		echo 'libibverbs and udev cannot take a PREFIX with spaces, quotes or the like;' \
			'make install-user can.' >&2; exit 1; }

install-devices:
	$(call write,system,755,$(PREFIX)/sbin/zwarp-devices) <packaging/zwarp-devices.sh
	$(call fill,packaging/90-zwarp.rules.in) | $(call write,system,644,$(UDEV_DIR)/90-zwarp.rules)
	$(call put,system,644,$(wildcard packaging/*.rules),$(UDEV_DIR))
	$(call put,system,644,packaging/zwarp-devices.8,$(PREFIX)/share/man/man8)

install-man:
	$(foreach page,$(MAN_PAGES), \
		$(call put,user,644,$(page),$(PREFIX)/share/man/man$(subst .,,$(suffix $(page)))) &&) true

install-pkg-config:
	$(call fill,packaging/zwarp.pc.in) | $(call write,user,644,$(PREFIX)/lib/pkgconfig/zwarp.pc)

uninstall:
	@$(LEDGER) remove system user

uninstall-user:
	@$(LEDGER) remove user

# debhelper writes beside the sources, so it gets a copy. It chooses its own flags and folders.
deb:
	@command -v dpkg-checkbuilddeps >/dev/null && dpkg-checkbuilddeps || { \
		echo 'To install what make deb needs, run as root, in this folder: apt-get build-dep ./' >&2; \
		exit 1; }
	rm -rf $(BUILD)/deb
	mkdir -p $(BUILD)/deb/source
	cp -R Makefile README.md CHANGELOG.md LICENSE Documentation debian lib packaging provider sockets tools userspace \
		$(MODULE_FOLDERS) $(BUILD)/deb/source
	cd $(BUILD)/deb/source && unset MAKEFLAGS MAKELEVEL CXXFLAGS DESTDIR PROVIDER_DIR UDEV_DIR && \
		dpkg-buildpackage --build=binary --no-sign
	@ls $(BUILD)/deb/*.deb
