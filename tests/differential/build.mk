# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

DIFFERENTIAL := $(BUILD)/tests/differential/differential
DIFFERENTIAL_OBJECTS := $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard tests/differential/*.cpp))

TEST_PROGRAMS += $(DIFFERENTIAL)

$(DIFFERENTIAL): $(DIFFERENTIAL_OBJECTS)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ -lrdmacm -libverbs -pthread

$(DIFFERENTIAL_OBJECTS): $(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -Og -g1 -c -o $@ $<

-include $(DIFFERENTIAL_OBJECTS:.o=.d)
