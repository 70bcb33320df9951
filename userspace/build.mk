# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

# The command looks for this folder, from its own.
ENGINE_FOLDER := lib/zwarp
ENGINE_NAME := libzwarp-user.so
ENGINE_ALIASES := libibverbs.so libibverbs.so.1 librdmacm.so librdmacm.so.1
ENGINE_LIBRARY := $(BUILD)/$(ENGINE_FOLDER)/$(ENGINE_NAME)
RDMACM_STAND_IN := $(BUILD)/$(ENGINE_FOLDER)/libzwarp-rdmacm.so
ENGINE_DIR := $(BUILD)/userspace
ENGINE_SOURCES := $(wildcard userspace/*/*.cpp)
ENGINE_OBJECTS := $(ENGINE_SOURCES:%.cpp=$(ENGINE_DIR)/%.o)
ENGINE_CORE := $(patsubst %.c,$(ENGINE_DIR)/%.o,$(wildcard core/*.c))
ENGINE_FLAGS := -I. -Ilib/platform -fPIC -fno-semantic-interposition
ENGINE_CFLAGS = -std=gnu11 $(filter -O% -g%,$(CXXFLAGS)) -Wall -Wextra -Wno-missing-field-initializers \
	-Werror -MMD -MP $(ENGINE_FLAGS)
ENGINE_EXPORTS := $(ENGINE_DIR)/refusals.o $(ENGINE_DIR)/versions.map

# It is loaded into other people's programs, which may have another C++ library, or none.
ENGINE_LINK = $(CXX) $(LDFLAGS) -shared -pthread -Wl,-soname,libibverbs.so.1,-z,nodelete,-z,now \
	-Wl,-Bsymbolic-functions,--exclude-libs,ALL,--version-script,$(ENGINE_DIR)/versions.map \
	-o $@ $(filter %.o %.a,$^) -ldl
ENGINE_ALIAS = for name in $(ENGINE_ALIASES); do ln -sf $(ENGINE_NAME) "$(1)/$$name"; done

.PHONY: engine install-engine

engine: $(ENGINE_LIBRARY) $(RDMACM_STAND_IN)

$(ENGINE_OBJECTS): $(ENGINE_DIR)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(ENGINE_FLAGS) -c -o $@ $<

$(ENGINE_CORE): $(ENGINE_DIR)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ENGINE_CFLAGS) -c -o $@ $<

# Its hooks have to end in a jump, however the rest is built.
$(ENGINE_DIR)/userspace/verbs/dlopen.o: ENGINE_FLAGS += -O2 -foptimize-sibling-calls -fno-sanitize=all

$(addprefix $(ENGINE_DIR)/,versions.map rdmacm.map refusals.c): userspace/exports.txt userspace/exports.awk
	@mkdir -p $(@D)
	awk -v make=$(basename $(@F)) -f userspace/exports.awk $< >$@

$(ENGINE_DIR)/refusals.o: $(ENGINE_DIR)/refusals.c
	$(CC) -O2 -fPIC -fno-lto -c -o $@ $<

$(ENGINE_LIBRARY): $(ENGINE_EXPORTS) $(ENGINE_OBJECTS) $(ENGINE_CORE) $(LIB)
	@mkdir -p $(@D)
	$(ENGINE_LINK) -static-libstdc++ -Wl,--no-undefined
	$(call ENGINE_ALIAS,$(@D))

# A library has one soname. This empty one has the other, so that no RPATH leads to the real librdmacm.
$(RDMACM_STAND_IN): $(ENGINE_DIR)/rdmacm.map | $(ENGINE_LIBRARY)
	$(CC) $(LDFLAGS) -shared -Wl,-soname,librdmacm.so.1,--version-script,$<,--no-as-needed -o $@ \
		$(ENGINE_LIBRARY)

install-engine: engine
	$(call put,user,644,$(ENGINE_LIBRARY) $(RDMACM_STAND_IN),$(PREFIX)/$(ENGINE_FOLDER))
	$(call link,user,$(ENGINE_NAME),$(ENGINE_ALIASES),$(PREFIX)/$(ENGINE_FOLDER))

-include $(ENGINE_OBJECTS:.o=.d) $(ENGINE_CORE:.o=.d)
