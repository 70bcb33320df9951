# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

# The command looks for it there, from its own folder.
SOCKETS_NAME := libzwarp-sockets.so
SOCKETS_LIBRARY := $(BUILD)/lib/$(SOCKETS_NAME)
# From the top: each includes only those after it.
SOCKETS_FOLDERS := calls stream rdma base
SOCKETS_OBJECTS := $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard sockets/*.cpp $(SOCKETS_FOLDERS:%=sockets/%/*.cpp)))

.PHONY: sockets install-sockets

sockets: $(SOCKETS_LIBRARY)

# It defines functions that the C library's headers would otherwise replace with checking ones.
# A small call crosses several files, and so gains from optimisation at link time.
$(SOCKETS_OBJECTS): $(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I. -fPIC -flto -fvisibility=hidden -U_FORTIFY_SOURCE -c -o $@ $<

# It is loaded into other people's programs, which may have another C++ library, or none.
$(SOCKETS_LIBRARY): $(SOCKETS_OBJECTS) $(LIB) sockets/exports.map
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) -flto=auto -shared -pthread -static-libstdc++ -Wl,-soname,$(SOCKETS_NAME),-z,nodelete,-z,now \
		-Wl,--no-undefined,--exclude-libs,ALL,--version-script,sockets/exports.map \
		-o $@ $(filter %.o %.a,$^) -lrdmacm -libverbs -ldl

install-sockets: sockets
	$(call put,user,644,$(SOCKETS_LIBRARY),$(PREFIX)/lib)
	$(call put,user,644,$(wildcard sockets/include/zwarp/*),$(PREFIX)/include/zwarp)

-include $(SOCKETS_OBJECTS:.o=.d)
