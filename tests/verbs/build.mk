# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

VERBS_TEST := $(BUILD)/tests/verbs/verbs-test
VERBS_TEST_OBJECTS := $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard tests/verbs/*.cpp))

TEST_PROGRAMS += $(VERBS_TEST)

$(VERBS_TEST): $(VERBS_TEST_OBJECTS)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ -lrdmacm -libverbs -pthread

# The time goes to the driver and the C library, so optimising gains nothing.
$(VERBS_TEST_OBJECTS): $(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -Og -g1 -c -o $@ $<

-include $(VERBS_TEST_OBJECTS:.o=.d)
