# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

SOCKETS_EXAMPLE := $(BUILD)/sockets/example/copy
SOCKETS_HANDLERS := $(BUILD)/tests/sockets/handlers
SOCKETS_THREADS := $(BUILD)/tests/sockets/threads
SOCKETS_SPEED := $(BUILD)/tests/sockets/speed

TEST_PROGRAMS += $(SOCKETS_EXAMPLE) $(SOCKETS_HANDLERS) $(SOCKETS_THREADS) $(SOCKETS_SPEED)

# As a user would build them.
$(SOCKETS_EXAMPLE) $(SOCKETS_HANDLERS) $(SOCKETS_THREADS): $(BUILD)/%: %.cpp | $(SOCKETS_LIBRARY)
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -Isockets/include $(LDFLAGS) -o $@ $< \
		-L$(BUILD)/lib -Wl,-rpath,'$$ORIGIN/../../lib' -lzwarp-sockets

# It also runs without the layer, so it is not linked with it.
$(SOCKETS_SPEED): $(BUILD)/%: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I. $(LDFLAGS) -o $@ $<

-include $(SOCKETS_EXAMPLE).d $(SOCKETS_HANDLERS).d $(SOCKETS_THREADS).d $(SOCKETS_SPEED).d
