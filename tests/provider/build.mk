# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

PROVIDER_TEST := $(BUILD)/tests/provider/provider_test
PROVIDER_TEST_STAND_IN := $(BUILD)/tests/provider/libstand_in.so
PROVIDER_TEST_SOURCES := $(wildcard tests/provider/*_test.cpp) tests/provider/fake_kernel.cpp \
	$(filter-out provider/plugin.cpp,$(PROVIDER_SOURCES)) $(filter lib/ring/% lib/verbs/%,$(LIB_SOURCES))
PROVIDER_TEST_OBJECTS := $(PROVIDER_TEST_SOURCES:%.cpp=$(BUILD)/tests/provider/objects/%.o)
PROVIDER_TEST_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all

UNIT_TESTS += $(PROVIDER_TEST)

$(PROVIDER_TEST_OBJECTS): $(BUILD)/tests/provider/objects/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(PROVIDER_TEST_FLAGS) -O0 -g1 -I. -Ilib/platform -c -o $@ $<

# It calls nothing in libibverbs by name, but dlsym has to reach the real library through it.
$(PROVIDER_TEST_STAND_IN): tests/provider/stand_in.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I. -fPIC -shared -o $@ $< -Wl,--no-as-needed -libverbs -ldl

$(PROVIDER_TEST): $(PROVIDER_TEST_OBJECTS) | $(PROVIDER_TEST_STAND_IN) $(PROVIDER_LIBRARY)
	$(CXX) $(PROVIDER_TEST_FLAGS) -Wl,--wrap=ioctl -o $@ $^ -lgtest_main -lgtest -libverbs -ldl -pthread

-include $(PROVIDER_TEST_OBJECTS:.o=.d) $(PROVIDER_TEST_STAND_IN:.so=.d)
