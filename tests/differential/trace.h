// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Episodes, the choices that they make, and the trace that they print.
//
// Two devices' traces are compared line by line. So an episode's choices and the labels of its lines
// follow from the seed alone, never from an answer. It waits for what every device must give, and prints
// no number that a device may choose, such as a key or a QP's.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "../verbs/owned.h"

namespace differential {

using namespace verbs_test;

// How long a device gets for what it must give, and for what it may.
constexpr std::chrono::milliseconds due = 20s, optional = 30ms;

struct Host {
    std::string name;
    ibv_gid gid{}; // its address
    ibv_context *context = nullptr;
    int gid_index = 0;
};

// Episodes may use this many ports, from first_port on.
constexpr unsigned ports = 2;
extern uint16_t first_port;
extern Host server, client;

void episode(const std::string &name, const std::function<void()> &play);
void verbs_episodes();
void cm_episodes();

unsigned between(unsigned least, unsigned most);

inline bool one_in(unsigned n)
{
    return between(1, n) == 1;
}

template <typename T>
T one_of(std::initializer_list<T> choices)
{
    return choices.begin()[between(0, choices.size() - 1)];
}

// Line(host, "label")("field", value)... prints "host label: field=value ...".
class Line {
public:
    Line(const Host &host, const std::string &label);
    Line(const Line &) = delete;
    ~Line();

    Line &operator()(const char *field, const std::string &value);
    Line &operator()(const char *field, long value);
    Line &path(ibv_context *context, const ibv_ah_attr &path);
    Line &attributes(ibv_context *context, const ibv_qp_attr &attr, int mask, uint32_t peer_qp);

private:
    std::string text_;
};

// Prints a call's result, with errno if that is -1, and returns whether it succeeded.
bool called(const Host &host, const std::string &call, int result);
bool readable(int descriptor, std::chrono::milliseconds limit);
std::string name_of(const ibv_gid &gid);
std::string name_of(ibv_qp_state state);
std::string digest(const void *data, size_t length);

} // namespace differential
