// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The entry point: libibverbs loads this library and expects it to register itself.
#include <dlfcn.h>

#include <cstdlib>

#include "lib/verbs/transport.h"
#include "provider/context.h"
#include "provider/private_abi.h"

namespace zwarp {
namespace {

#define OURS(verb) verb,
constexpr Verbs verbs{FOR_EACH_VERB(OURS)};

[[gnu::constructor]] void load()
{
    // Linking against libibverbs would tie us to one private ABI. This finds the
    // copy that is loading us, even if the program opened it with RTLD_LOCAL.
    register_provider(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), verbs, sizeof(Context),
                      node_type_of(choose_transport(std::getenv("ZWARP_TRANSPORT"), Transport::iwarp)));
}

} // namespace
} // namespace zwarp
