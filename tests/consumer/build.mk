# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

# The tests' own modules, each from its folder under tests/.
.PHONY: consumer stall
consumer stall: | headers
	@mkdir -p $(BUILD)/$@/$(KVER)
	@ln -sf $(abspath $(wildcard tests/$@/*)) $(BUILD)/$@/$(KVER)
	$(KBUILD_RUNNER) $(MAKE) -C $(HEADERS) M=$(abspath $(BUILD)/$@/$(KVER)) $(KBUILD_FLAGS) \
		CONFIG_DEBUG_INFO_BTF_MODULES= modules
