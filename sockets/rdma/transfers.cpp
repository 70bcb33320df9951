// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/rdma/transfers.h"

#include <cstring>

namespace zwarp::sockets {
namespace {

using wire::Record;

constexpr size_t longest_operation = 1 << 30;
constexpr unsigned most_adverts = 1024;
// Operations complete with the message behind them, so that one must not wait for too many bytes.
constexpr size_t bytes_for_a_message = 256 << 10;
// Copying so few bytes costs less than a Write.
constexpr size_t longest_carried = 256;

constexpr size_t places_for(size_t bytes)
{
    return (bytes + sizeof(Record) - 1) / sizeof(Record);
}

} // namespace

int Transfers::add_buffer(Qp &qp, void *address, size_t length, unsigned access)
{
    require(length != 0 && (access & ~(ZWARP_READABLE | ZWARP_WRITABLE)) == 0, EINVAL);

    const unsigned verbs_access =
        ((access & ZWARP_READABLE) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
        ((access & ZWARP_WRITABLE) != 0 ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
    const Buffer buffer{&qp.add_mr(address, length, verbs_access), access};

    buffers_[++last_buffer_] = buffer;
    return last_buffer_;
}

void Transfers::remove_buffer(Qp *qp, int number)
{
    const auto found = buffers_.find(number);

    require(found != buffers_.end(), EINVAL);
    require(found->second.users == 0, EBUSY);
    if (qp != nullptr)
        qp->remove_mr(*found->second.mr);
    buffers_.erase(found);
}

void Transfers::start(const Operation &operation)
{
    const auto found = buffers_.find(operation.buffer);
    const zwarp_operation kind = operation.kind;

    require(found != buffers_.end(), EINVAL);

    Buffer &buffer = found->second;

    require(operation.offset <= buffer.mr->length &&
                operation.length <= buffer.mr->length - operation.offset &&
                (operation.length <= longest_operation || kind == ZWARP_ADVERTISE),
            EINVAL);
    if (kind == ZWARP_RECEIVE || kind == ZWARP_READ)
        require((buffer.access & ZWARP_WRITABLE) != 0, EACCES);
    if (kind == ZWARP_ADVERTISE)
        require(buffer.access != 0, EACCES);
    require(uncollected_ < ZWARP_MAX_OPERATIONS, EAGAIN);
    (kind == ZWARP_RECEIVE ? receives_ : waiting_).push_back(operation);
    buffer.users++;
    uncollected_++;
}

int Transfers::collect(std::span<zwarp_completion> into)
{
    size_t count = 0;

    for (; count < into.size() && !completions_.empty(); completions_.pop_front()) {
        into[count++] = completions_.front();
        (completions_.front().operation == ZWARP_PEER_ADVERT ? uncollected_adverts_ : uncollected_)--;
    }
    return static_cast<int>(count);
}

bool Transfers::can_begin() const
{
    return !waiting_.empty() && (waiting_.front().kind != ZWARP_SEND || !rooms_.empty());
}

bool Transfers::has_news() const
{
    return announced_ < receives_.size() || can_begin();
}

Record Transfers::describe(Record::Kind kind, const Operation &operation) const
{
    const Buffer &buffer = buffers_.at(operation.buffer);

    return {kind,
            static_cast<uint16_t>(buffer.access),
            buffer.mr->rkey,
            reinterpret_cast<uintptr_t>(memory(operation)),
            operation.length,
            kind == Record::advert ? operation.tag : 0};
}

char *Transfers::memory(const Operation &operation) const
{
    return static_cast<char *>(buffers_.at(operation.buffer).mr->addr) + operation.offset;
}

void Transfers::transfer(Qp &qp, const Operation &operation) const
{
    const ibv_mr &mr = *buffers_.at(operation.buffer).mr;

    qp.transfer(
        operation.kind == ZWARP_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
        {reinterpret_cast<uintptr_t>(memory(operation)), static_cast<uint32_t>(operation.length), mr.lkey},
        operation.remote.address, operation.remote.key);
}

size_t Transfers::compose(Qp &qp)
{
    const std::span<char> body = qp.body();
    const size_t most = body.size() / sizeof(Record);
    size_t count = 0;
    const auto add = [&](const Record &record) {
        memcpy(&body[count++ * sizeof(record)], &record, sizeof(record));
    };

    while (count < most && announced_ < receives_.size())
        add(describe(Record::room, receives_[announced_++]));
    for (size_t bytes = 0; count + places_for(longest_carried) < most && bytes < bytes_for_a_message &&
                           can_begin() && qp.can_transfer();) {
        Operation &operation = flying_.emplace_back(waiting_.front());

        waiting_.pop_front();
        unsent_++;
        if (operation.kind == ZWARP_SEND) {
            operation.remote = rooms_.front();
            rooms_.pop_front();
            operation.error = operation.length > operation.remote.length ? EMSGSIZE : 0;
            if (operation.error == 0 && operation.length <= longest_carried) {
                add({Record::carried, 0, 0, 0, operation.length, 0});
                memcpy(&body[count * sizeof(Record)], memory(operation), operation.length);
                count += places_for(operation.length);
                continue;
            }
            add({operation.error != 0 ? Record::too_long : Record::filled, 0, 0, 0, operation.length, 0});
        }
        if (operation.kind == ZWARP_ADVERTISE) {
            add(describe(Record::advert, operation));
        } else if (operation.error == 0) {
            transfer(qp, operation);
            bytes += operation.length;
        }
    }
    return count;
}

void Transfers::sent(const Qp &qp)
{
    for (; unsent_ != 0; unsent_--)
        flying_[flying_.size() - unsent_].last_request = qp.last_request();
}

std::span<const char> Transfers::hear(std::span<const char> records)
{
    Record record{};
    std::span<const char> rest = records.subspan(sizeof(record));

    memcpy(&record, records.data(), sizeof(record));

    const zwarp_advert advert{record.address, record.length, record.key, record.access};

    if (record.kind == Record::room) {
        require(rooms_.size() < ZWARP_MAX_OPERATIONS, EPROTO, "the peer posted too many receives");
        rooms_.push_back(advert);
    } else if (record.kind == Record::advert) {
        require(uncollected_adverts_++ < most_adverts, EPROTO, "too many adverts were left uncollected");
        completions_.push_back({record.tag, ZWARP_PEER_ADVERT, 0, record.length, advert});
        completed_++;
    } else {
        require(announced_ != 0 &&
                    (record.kind == Record::too_long || record.length <= receives_.front().length),
                EPROTO, "the peer sent a message that no receive was for");
        if (record.kind == Record::carried) {
            require(record.length <= rest.size(), EPROTO, "the peer sent a malformed message");
            memcpy(memory(receives_.front()), rest.data(), record.length);
            rest = rest.subspan(places_for(record.length) * sizeof(record));
        }
        announced_--;
        receives_.front().length = record.length;
        receives_.front().error = record.kind == Record::too_long ? EMSGSIZE : 0;
        complete(receives_);
    }
    return rest;
}

void Transfers::complete(std::deque<Operation> &queue)
{
    const Operation &done = queue.front();

    completions_.push_back({done.tag, done.kind, done.error, done.error == 0 ? done.length : 0, {}});
    completed_++;
    buffers_.at(done.buffer).users--;
    queue.pop_front();
}

void Transfers::retire(const Qp &qp)
{
    while (!flying_.empty() && qp.has_completed(flying_.front().last_request))
        complete(flying_);
}

void Transfers::cancel()
{
    for (std::deque<Operation> *queue : {&flying_, &waiting_, &receives_}) {
        while (!queue->empty()) {
            queue->front().error = ECANCELED;
            complete(*queue);
        }
    }
    announced_ = 0;
}

} // namespace zwarp::sockets
