# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

PROVIDER_DIR ?= $(abspath $(PREFIX)/lib/$(shell $(CXX) -print-multiarch)/libibverbs)

# libibverbs opens the name that carries its private ABI number.
PROVIDER_ABIS := $(shell sed -n 's/^constexpr .* known_abis{\(.*\)};$$/\1/p' provider/private_abi.cpp | tr -d ,)
PROVIDER_NAMES := $(PROVIDER_ABIS:%=libzwarp-rdmav%.so)
PROVIDER_LIBRARY := $(BUILD)/lib/$(firstword $(PROVIDER_NAMES))
PROVIDER_LINKS := $(filter-out $(PROVIDER_LIBRARY),$(PROVIDER_NAMES:%=$(BUILD)/lib/%))
PROVIDER_SOURCES := $(wildcard provider/*.cpp)
PROVIDER_OBJECTS := $(PROVIDER_SOURCES:%.cpp=$(BUILD)/%.o)

.PHONY: provider install-provider

provider: $(PROVIDER_LIBRARY) $(PROVIDER_LINKS)

$(PROVIDER_OBJECTS): $(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I. -fPIC -fvisibility=hidden -fno-exceptions -c -o $@ $<

$(PROVIDER_LIBRARY): $(PROVIDER_OBJECTS) $(LIB)
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) -shared -static-libgcc -Wl,--as-needed,--no-undefined -o $@ $^ -ldl -pthread

$(PROVIDER_LINKS): | $(PROVIDER_LIBRARY)
	ln -sf $(notdir $(PROVIDER_LIBRARY)) $@

# The driver file gives a full path, which works for any PREFIX and needs no ldconfig.
install-provider: provider
	$(call put,system,644,$(PROVIDER_LIBRARY),$(PROVIDER_DIR))
	$(call link,system,$(notdir $(PROVIDER_LIBRARY)),$(notdir $(PROVIDER_LINKS)),$(PROVIDER_DIR))
	echo 'driver $(PROVIDER_DIR)/libzwarp' | $(call write,system,644,/etc/libibverbs.d/zwarp.driver)

-include $(PROVIDER_OBJECTS:.o=.d)
