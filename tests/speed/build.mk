# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# What scripts/bench needs beside stock programs.

CRC_SPEED := $(BUILD)/tests/speed/crc_speed
CONNECT_SPEED := $(BUILD)/tests/speed/connect_speed
BARE_STREAM := $(BUILD)/tests/speed/bare_stream
MPI_SPEED := $(BUILD)/tests/speed/mpi_speed
HASTE := $(BUILD)/tests/speed/libhaste.so
CRC_TIMER_DIR := $(BUILD)/crc-timer/$(KVER)

TEST_PROGRAMS += $(CRC_SPEED) $(CONNECT_SPEED) $(BARE_STREAM) $(MPI_SPEED) $(HASTE)

$(BARE_STREAM): tests/speed/bare_stream.cpp tests/speed/isal.h
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< -ldl

$(MPI_SPEED): tests/speed/mpi_speed.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< -DOMPI_SKIP_MPICXX \
		$(shell mpicc.openmpi --showme:compile) $(shell mpicc.openmpi --showme:link)

$(CONNECT_SPEED): tests/speed/connect_speed.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< -lrdmacm -libverbs

$(HASTE): tests/speed/haste.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -fPIC -shared -o $@ $<

$(CRC_SPEED): tests/speed/crc_speed.cpp tests/speed/isal.h \
		$(filter $(ENGINE_DIR)/userspace/base/crc% $(ENGINE_DIR)/core/crc%,$(ENGINE_OBJECTS) $(ENGINE_CORE))
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(ENGINE_FLAGS) $(LDFLAGS) -o $@ $(filter-out %.h,$^) -ldl

.PHONY: crc-timer
crc-timer: $(CRC_TIMER_DIR)/crc_timer.ko

$(CRC_TIMER_DIR)/crc_timer.ko: tests/speed/Kbuild tests/speed/timer.c $(wildcard kmod/base/crc* core/crc*) | headers
	@mkdir -p $(@D)
	@find $(@D) -type l -delete
	@cp -rsf $(abspath $(MODULE_FOLDERS) tests/speed) $(@D)
	$(KBUILD_RUNNER) $(MAKE) -C $(HEADERS) M=$(abspath $(@D))/speed CONFIG_DEBUG_INFO_BTF_MODULES= modules
	cp $(@D)/speed/crc_timer.ko $@
