# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

CORE_TEST := $(BUILD)/tests/core/core_test
CORE_TEST_DIR := $(BUILD)/tests/core/objects
CORE_TEST_CORE := $(patsubst %.c,$(CORE_TEST_DIR)/%.o,$(wildcard core/*.c))
CORE_TEST_CASES := $(patsubst %.cpp,$(CORE_TEST_DIR)/%.o,$(wildcard tests/core/*_test.cpp))
CORE_TEST_HELPERS := $(patsubst %.cpp,$(CORE_TEST_DIR)/%.o,\
	$(filter-out %_test.cpp,$(wildcard tests/core/host/*.cpp tests/core/*.cpp)))
CORE_TEST_OBJECTS := $(CORE_TEST_CORE) $(CORE_TEST_HELPERS) $(CORE_TEST_CASES)
CORE_TEST_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all

UNIT_TESTS += $(CORE_TEST)

# As in the kernel, an initializer may leave its last fields to be zero.
$(CORE_TEST_CORE): $(CORE_TEST_DIR)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -g -O1 -Wall -Wextra -Wno-missing-field-initializers -Werror -MMD -MP \
		$(CORE_TEST_FLAGS) -Ilib/platform -c -o $@ $<

# The helpers touch every byte. The cases would take longer to optimise than to run.
$(CORE_TEST_HELPERS): CORE_TEST_LEVEL := -O1
$(CORE_TEST_CASES): CORE_TEST_LEVEL := -O0

$(CORE_TEST_HELPERS) $(CORE_TEST_CASES): $(CORE_TEST_DIR)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(CORE_TEST_FLAGS) $(CORE_TEST_LEVEL) -g1 -I. -Ilib/platform -c -o $@ $<

$(CORE_TEST): $(CORE_TEST_OBJECTS)
	$(CXX) $(CORE_TEST_FLAGS) -o $@ $^ -lgtest_main -lgtest -pthread

-include $(CORE_TEST_OBJECTS:.o=.d)

# The same tests, on a core that counts its lines.
CORE_COVERAGE_DIR := $(BUILD)/tests/core/coverage
CORE_COVERAGE_CORE := $(patsubst core/%.c,$(CORE_COVERAGE_DIR)/%.o,$(wildcard core/*.c))

$(CORE_COVERAGE_CORE): $(CORE_COVERAGE_DIR)/%.o: core/%.c
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O0 --coverage -MMD -MP -Ilib/platform -c -o $@ $<

$(CORE_COVERAGE_DIR)/core_test: $(CORE_COVERAGE_CORE) $(CORE_TEST_HELPERS) $(CORE_TEST_CASES)
	$(CXX) $(CORE_TEST_FLAGS) --coverage -o $@ $^ -lgtest_main -lgtest -pthread

.PHONY: coverage-test
coverage-test: $(CORE_COVERAGE_DIR)/core_test
	@echo $^

-include $(CORE_COVERAGE_CORE:.o=.d)
