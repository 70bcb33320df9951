# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

# The engine under each sanitizer. As one translation unit it builds in a third of the time.
SANITIZED_DIR := $(BUILD)/tests/userspace
SANITIZE_asan := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZE_tsan := -fsanitize=thread
SANITIZED := $(SANITIZED_DIR)/asan $(SANITIZED_DIR)/tsan
SANITIZED_FLAGS = -O1 -g1 $(ENGINE_FLAGS) $(SANITIZE_$*)
# The C library calls these as a thread ends, when a sanitizer has already forgotten that thread.
UNSANITIZED := userspace/mem/pages.cpp userspace/mem/protection.cpp userspace/mem/unmap_hooks.cpp
# This must leave no frame on the stack.
UNSANITIZED += userspace/verbs/dlopen.cpp
# The sanitizers have their own.
OWN_OPERATOR_NEW := userspace/sched/memory.cpp

$(SANITIZED:%=%/engine.o): $(SANITIZED_DIR)/%/engine.o: $(ENGINE_OBJECTS) $(LIB)
	@mkdir -p $(@D)
	printf '#include "%s"\n' $(filter-out $(UNSANITIZED) $(OWN_OPERATOR_NEW),$(ENGINE_SOURCES) $(LIB_SOURCES)) | \
		$(CXX) -std=c++20 -Wno-subobject-linkage $(SANITIZED_FLAGS) -x c++ -c -o $@ -

$(SANITIZED:%=%/core.o): $(SANITIZED_DIR)/%/core.o: $(ENGINE_CORE)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 $(SANITIZED_FLAGS) -r -nostdlib -o $@ $(wildcard core/*.c)

$(SANITIZED:%=%/$(ENGINE_NAME)): $(SANITIZED_DIR)/%/$(ENGINE_NAME): \
		$(SANITIZED_DIR)/%/engine.o $(SANITIZED_DIR)/%/core.o $(ENGINE_EXPORTS) \
		$(UNSANITIZED:%.cpp=$(ENGINE_DIR)/%.o)
	@mkdir -p $(@D)
	$(ENGINE_LINK) $(SANITIZE_$*)
	$(call ENGINE_ALIAS,$(@D))

CRC_TEST := $(BUILD)/tests/userspace/crc_test
UNIT_TESTS += $(CRC_TEST)

$(CRC_TEST): tests/userspace/crc_test.cpp $(ENGINE_DIR)/userspace/base/crc.o $(ENGINE_DIR)/core/crc32c.o
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -O0 $(ENGINE_FLAGS) $(LDFLAGS) -o $@ $^ -lgtest_main -lgtest -pthread

# A program for developers' tools to check, on the ordinary engine: as it is, and as COMPILER-SANITIZER.
CHECKED_PROGRAM := $(BUILD)/tests/userspace/checked_program
CHECKED_SOURCES := tests/userspace/checked_program.cpp tests/userspace/loop.h
CHECKED_BUILD = -std=c++20 -Wall -Wextra -Werror -g -o $@ $< -lrdmacm -libverbs -pthread
TEST_PROGRAMS += $(CHECKED_PROGRAM)

$(CHECKED_PROGRAM): $(CHECKED_SOURCES)
	@mkdir -p $(@D)
	$(CXX) $(CHECKED_BUILD)

$(CHECKED_PROGRAM)-%: $(CHECKED_SOURCES)
	@mkdir -p $(@D)
	$(firstword $(subst -, ,$*)) -fsanitize=$(lastword $(subst -, ,$*)) $(CHECKED_BUILD)

# For the oldest release. test_engine_releases.py builds it for the others.
RELEASE_PROGRAM := $(BUILD)/tests/userspace/release_program
TEST_PROGRAMS += $(RELEASE_PROGRAM)

$(RELEASE_PROGRAM): tests/userspace/release_program.cpp tests/userspace/loop.h
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -O0 -DRELEASE=44 $(LDFLAGS) -o $@ $< -lmlx5 -lefa -lrdmacm -libverbs
