# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Only the core guides libFuzzer. The host's objects are the unit tests' own, from tests/core/build.mk:
# GCC and clang have one interface to the sanitizers.

FUZZ_CC ?= clang
FUZZ_CXX ?= clang++

FUZZ_DIR := $(BUILD)/tests/fuzz
FUZZERS := $(patsubst tests/fuzz/%.cpp,$(FUZZ_DIR)/%,$(wildcard tests/fuzz/*_fuzzer.cpp))
FUZZ_CORE := $(patsubst %.c,$(FUZZ_DIR)/objects/%.o,$(filter-out core/crc32c.c,$(wildcard core/*.c)))
FUZZ_OWN := $(patsubst %.cpp,$(FUZZ_DIR)/objects/%.o,$(wildcard tests/fuzz/*.cpp))
FUZZ_SHARED := $(filter-out %_fuzzer.o,$(FUZZ_OWN)) $(CORE_TEST_HELPERS) $(CORE_TEST_DIR)/core/crc32c.o

$(FUZZ_CORE): $(FUZZ_DIR)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) -std=gnu11 -g -O1 -MMD -MP $(CORE_TEST_FLAGS) -fsanitize=fuzzer-no-link -Ilib/platform -c -o $@ $<

$(FUZZ_OWN): $(FUZZ_DIR)/objects/%.o: %.cpp
	@mkdir -p $(@D)
	$(FUZZ_CXX) $(CXXFLAGS) $(CORE_TEST_FLAGS) -O0 -g1 -I. -Ilib/platform -c -o $@ $<

$(FUZZERS): $(FUZZ_DIR)/%: $(FUZZ_DIR)/objects/tests/fuzz/%.o $(FUZZ_CORE) $(FUZZ_SHARED)
	$(FUZZ_CXX) $(CORE_TEST_FLAGS) -fsanitize=fuzzer -o $@ $^ -lgtest -pthread

# Builds them, and prints their names.
.PHONY: fuzzers
fuzzers: $(FUZZERS)
	@echo $^

-include $(FUZZ_CORE:.o=.d) $(FUZZ_OWN:.o=.d)
