# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Programs that reach RDMA through a stock library, and verify what it gives them.

LIBRARY_USERS := $(patsubst %.cpp,$(BUILD)/%,$(wildcard tests/programs/*.cpp))

TEST_PROGRAMS += $(LIBRARY_USERS)

$(BUILD)/tests/programs/gloo_allreduce: LIBRARY_FLAGS = -lgloo -pthread
$(BUILD)/tests/programs/iscsi_copy: LIBRARY_FLAGS = -liscsi
$(BUILD)/tests/programs/ucx_exchange: LIBRARY_FLAGS = -lucp -lucs
$(BUILD)/tests/programs/ucx_hooks: LIBRARY_FLAGS = -shared -fPIC -lucm -Wl,--no-as-needed -lucs
$(BUILD)/tests/programs/libfabric_hooks: LIBRARY_FLAGS = -shared -fPIC -lfabric
$(BUILD)/tests/programs/mpi_job $(BUILD)/tests/programs/mpi_unmap: LIBRARY_FLAGS = -DOMPI_SKIP_MPICXX \
	$(shell mpicc.openmpi --showme:compile) $(shell mpicc.openmpi --showme:link)

$(LIBRARY_USERS): $(BUILD)/%: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< $(LIBRARY_FLAGS)
