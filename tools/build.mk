# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

COMMAND := $(BUILD)/bin/zwarp
COMMAND_OBJECTS := $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard tools/*.cpp tools/doctor/*.cpp))

.PHONY: command install-command

command: $(COMMAND)

$(COMMAND_OBJECTS): $(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I. -Ilib/platform -c -o $@ $<

$(COMMAND): $(COMMAND_OBJECTS) $(BUILD)/sockets/settings.o $(LIB)
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) -static-libstdc++ -static-libgcc -o $@ $^ -ldl

install-command: command
	$(call put,user,755,$(COMMAND),$(PREFIX)/bin)

-include $(COMMAND_OBJECTS:.o=.d)
