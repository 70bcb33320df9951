// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An object of each thread's own. A thread_local one would register its destructor through malloc(),
// which a signal handler cannot use.
#pragma once

#include <pthread.h>

#include "sockets/base/signals.h"

namespace zwarp::sockets {

template <typename Object>
class PerThread {
public:
    // Null until get() has made it.
    static Object *find() { return object; }

    static Object &get()
    {
        if (object == nullptr) {
            object = new Object;
            if (has_key)
                pthread_setspecific(key, object);
        }
        return *object;
    }

private:
    static void destroy(void *given)
    {
        const SignalsHeld held;

        object = nullptr;
        delete static_cast<Object *>(given);
    }

    [[gnu::tls_model("initial-exec")]] static inline thread_local Object *object;
    static inline pthread_key_t key;
    // Made as the library loads, since only the first few keys have their room without malloc().
    static inline const bool has_key = pthread_key_create(&key, destroy) == 0;
};

} // namespace zwarp::sockets
