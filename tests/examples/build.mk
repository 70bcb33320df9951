# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# The manual's example programs. They get no include path of ours, since they need nothing of zwarp's.

EXAMPLES := $(patsubst Documentation/%.cpp,$(BUILD)/%,$(wildcard Documentation/examples/*.cpp))

TEST_PROGRAMS += $(EXAMPLES)

.PHONY: examples

examples: $(EXAMPLES)

$(EXAMPLES): $(BUILD)/%: Documentation/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< -lrdmacm -libverbs
