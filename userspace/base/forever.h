// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

namespace zwarp::user {

// The one object of this type. It is never destroyed, since programs call verbs from their own destructors.
template <typename Object>
Object &forever()
{
    static Object &only = *new Object;

    return only;
}

} // namespace zwarp::user
