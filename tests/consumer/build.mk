# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

CONSUMER_DIR := $(BUILD)/consumer/$(KVER)

.PHONY: consumer
consumer: | headers
	@mkdir -p $(CONSUMER_DIR)
	@ln -sf $(abspath $(wildcard tests/consumer/*)) $(CONSUMER_DIR)
	$(KBUILD_RUNNER) $(MAKE) -C $(HEADERS) M=$(abspath $(CONSUMER_DIR)) $(KBUILD_FLAGS) \
		CONFIG_DEBUG_INFO_BTF_MODULES= modules
