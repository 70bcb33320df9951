# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

# One archive, from which each library and program takes what it uses.
LIB := $(BUILD)/shared/libshared.a
LIB_SOURCES := $(wildcard lib/*.cpp lib/*/*.cpp)
LIB_OBJECTS := $(LIB_SOURCES:lib/%.cpp=$(BUILD)/shared/%.o)

# The provider takes these, and has no C++ library.
$(BUILD)/shared/ring/%.o $(BUILD)/shared/verbs/%.o: LIB_FLAGS := -fno-exceptions

$(LIB_OBJECTS): $(BUILD)/shared/%.o: lib/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I. -Ilib/platform -fPIC -fvisibility=hidden $(LIB_FLAGS) -c -o $@ $<

$(LIB): $(LIB_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

-include $(LIB_OBJECTS:.o=.d)
