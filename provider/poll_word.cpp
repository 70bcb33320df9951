// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/poll_word.h"

#include <mutex>
#include <utility>

namespace zwarp {
namespace {

constexpr unsigned polls_to_be_idle = 4096;
// A visit takes a cache line from the CQ's own pollers.
constexpr unsigned polls_between_visits = 16;
constexpr unsigned most_vain_visits = 256;

} // namespace

void PollWord::enlist(ibv_context *owner)
{
    context_ = static_cast<Context *>(owner);

    const std::lock_guard guard(context_->poll_words_lock);

    if (context_->poll_words != nullptr) {
        next_ = context_->poll_words;
        previous_ = std::exchange(next_->previous_, this);
        previous_->next_ = this;
    }
    context_->poll_words = this;
}

void PollWord::leave()
{
    const std::lock_guard guard(context_->poll_words_lock);

    previous_->next_ = next_;
    next_->previous_ = previous_;
    context_->poll_words = next_ != this ? next_ : nullptr;
}

uint32_t PollWord::read()
{
    is_polled_.store(true, std::memory_order_relaxed);
    return ring_.seen_busy_poll();
}

// Strangers stay with a CQ for as long as it has work and no poller of its own.
uint32_t PollWord::read_as_stranger()
{
    const bool has_poller = is_polled_.exchange(false, std::memory_order_relaxed);
    const uint32_t number = has_poller ? 0 : ring_.peek_busy_poll();

    vain_visits_ = number != 0 ? 0 : vain_visits_ + 1;
    if (has_poller || vain_visits_ % most_vain_visits == most_vain_visits - 1)
        context_->poll_words = next_;
    return number;
}

uint32_t PollWord::find_work()
{
    const unsigned polls = vain_polls_.load(std::memory_order_relaxed);
    uint32_t number = read();

    if (number != 0 || polls < polls_to_be_idle) {
        vain_polls_.store(number != 0 ? 0 : polls + 1, std::memory_order_relaxed);
    } else if (context_->poll_words_lock.try_lock()) {
        number = context_->poll_words->read_as_stranger();
        context_->poll_words_lock.unlock();
        if (number == 0)
            vain_polls_.store(polls_to_be_idle - polls_between_visits, std::memory_order_relaxed);
    }
    return number;
}

} // namespace zwarp
