# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#
#   make [KVER=release]       everything, under build/
#   make module, provider     one of them
#   make user                 the zwarp command, the user-level engine and the sockets layer; no kernel headers
#   make install [KVER=release] [DESTDIR=dir] [PREFIX=/usr]
#   make install-user [DESTDIR=dir] [PREFIX=/usr]
#   make uninstall, uninstall-user [DESTDIR=dir] [PREFIX=/usr]
#   make deb                  Debian packages, under build/deb/
#   make test-programs, unit-tests, fuzzers, coverage-test, consumer, stall    what scripts/test runs
#   make clean
#
# KDIR names the kernel headers, and KBUILD_FLAGS reaches Kbuild ("W=1 C=2").
# KBUILD_RUNNER is a command to run Kbuild under, for a kernel whose compiler is in another system.

KVER ?= $(shell uname -r)
PREFIX ?= /usr
BUILD := build

CXXFLAGS ?= -O2 -g
override CXXFLAGS += -std=c++20 -Wall -Wextra -Werror -MMD -MP

# scripts/harness/fetch/kernels.py unpacks the guests' kernels here.
KERNEL_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/zwarp/kernels
KDIR ?= $(firstword $(wildcard /lib/modules/$(KVER)/build/Makefile \
	$(KERNEL_CACHE)/*/lib/modules/$(KVER)/build/Makefile))
HEADERS := $(patsubst %/Makefile,%,$(KDIR))

MODULE_DIR := $(BUILD)/kmod/$(KVER)
MODULE := $(MODULE_DIR)/zwarp.ko
MODULE_FOLDERS := kmod core uapi

# Fragments add the programs that tests need, and those that are tests.
TEST_PROGRAMS :=
UNIT_TESTS :=

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all module provider user headers install install-module install-provider install-user \
	test-programs unit-tests clean

# DKMS has only this file and the module's folders.
-include packaging/build.mk lib/build.mk provider/build.mk userspace/build.mk sockets/build.mk tools/build.mk \
	$(wildcard tests/*/build.mk)

all: module provider user
module: $(MODULE)
user: engine sockets command
install: install-module install-devices install-provider install-user
install-user: install-engine install-sockets install-pkg-config install-man install-command

headers:
	@test -f '$(HEADERS)/Makefile' || { \
		echo 'No headers for Linux $(KVER)$(if $(HEADERS), in $(HEADERS)).'; \
		echo 'Install them (Debian: linux-headers-$(KVER)), or set KVER or KDIR.'; \
		ls -d /lib/modules/*/build/ '$(KERNEL_CACHE)'/*/lib/modules/*/build/ 2>/dev/null | \
			sed 's|.*/\([^/]*\)/build/|  available: KVER=\1|' | sort -u; \
		exit 1; } >&2
	$(if $(word 2,$(CURDIR)),$(error Kbuild cannot work in a path with spaces: $(CURDIR)))

# Kbuild writes beside the sources, so each kernel gets its own tree of links.
# Type information (BTF) is optional, and left out where pahole is missing.
$(MODULE): $(shell find $(MODULE_FOLDERS)) $(wildcard $(HEADERS)/Module.symvers) | headers
	@mkdir -p $(MODULE_DIR)
	@find $(MODULE_DIR) -type l -delete
	@cp -rsf $(abspath $(MODULE_FOLDERS)) $(MODULE_DIR)
	$(KBUILD_RUNNER) $(MAKE) -C $(HEADERS) M=$(abspath $(MODULE_DIR))/kmod $(KBUILD_FLAGS) \
		$(if $(shell command -v pahole),,CONFIG_DEBUG_INFO_BTF_MODULES=) modules
	cp $(MODULE_DIR)/kmod/zwarp.ko $@

install-module: $(MODULE)
	$(call put,system,644,$<,/lib/modules/$(KVER)/extra)
	$(if $(DESTDIR),,depmod $(KVER))

test-programs: $(TEST_PROGRAMS)

# Builds them, and prints their names.
unit-tests: $(UNIT_TESTS)
	@echo $^

clean:
	rm -rf $(BUILD)
