// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A connection from its reply to its end.
#include "userspace/cm/roce_id.h"

namespace zwarp::user {
namespace {

// tgtd frees a connection only after this.
constexpr auto timewait = 512ms;

} // namespace

// The peer hears nothing more until the program has seen the reply, and so may post its receives late.
void RoceId::deliver(CmEvent &news) noexcept
{
    if (news.event == RDMA_CM_EVENT_MULTICAST_JOIN)
        deliver_join(news);
    if (news.event == RDMA_CM_EVENT_REJECTED)
        stop_qp();
    if (news.event != RDMA_CM_EVENT_CONNECT_RESPONSE)
        return;

    const int error = error_of([&] {
        require(stage_ == Stage::answered && (qp == nullptr || qp->qp_num == own_.qp_num), EINVAL);
        take_over_socket();
        if (qp == nullptr)
            return;
        move_qp(Qp::from(qp), IBV_QPS_INIT);
        connect_qp(Qp::from(qp));
        confirm();
        news.event = RDMA_CM_EVENT_ESTABLISHED;
    });

    if (error != 0) {
        news.event = RDMA_CM_EVENT_CONNECT_ERROR;
        news.status = -error;
        end_unestablished();
    }
}

void RoceId::take_over_socket()
{
    if (!peer_.carries_data) {
        control_.emplace(static_cast<Task &>(*this), std::move(active_->socket), settings_.peer_timeout);
        active_.reset();
        return;
    }

    Qp *chosen = stream_qp();

    require(chosen != nullptr, EINVAL, "the QP of a connection has gone, or has another");
    carry(*chosen);
    if (chosen->core.attr.qp_state >= ZW_QPS_RTR)
        ready_to_receive();
}

// It may have begun to connect by hand.
void RoceId::carry(Qp &chosen)
{
    chosen.adopt(settings_);
    chosen.active.reset();
    chosen.direct.reset();
    chosen.manager = this;
    carrier_ = &chosen;
}

void RoceId::attach(Socket socket, const zw_negotiated &negotiated)
{
    require(carrier_ != nullptr, ECONNABORTED);
    carrier_->core.setup.from_cm = true;
    carrier_->attach(std::move(socket), negotiated);
}

// The stream's first frame tells the peer that it may send.
void RoceId::start_stream()
{
    if (const auto active = std::move(active_))
        attach(std::move(active->socket), active->negotiated());
}

// The program's own QP may be used before rdma_establish().
void RoceId::ready_to_receive()
{
    if (qp == nullptr) {
        start_stream();
        carrier_->wake();
    }
}

void RoceId::confirm()
{
    require(stage_ == Stage::answered, ECONNRESET);
    start_stream();
    stage_ = Stage::connected;
    owes_disconnection_ = true;
    if (control_)
        control_->send(Control::ready_to_use);
    else
        carrier_->run();
}

void RoceId::establish()
{
    require(qp == nullptr && is_active_ && stage_ == Stage::answered && (control_ || carrier_ != nullptr),
            EINVAL);
    confirm();
}

// No message can overtake the one that establishes the connection.
void RoceId::notify() const
{
    require(stage_ == Stage::answered && !is_active_, stage_ == Stage::connected ? EISCONN : EINVAL);
}

void RoceId::opened()
{
    if (is_active_ || stage_ != Stage::answered)
        return;
    stage_ = Stage::connected;
    owes_disconnection_ = true;
    ending_due_ = Time::max();
    report(event_of(RDMA_CM_EVENT_ESTABLISHED));
}

void RoceId::reject(const void *private_data, uint8_t length)
{
    if (stage_ != Stage::answered) {
        CmId::reject(private_data, length);
        knows_peer_ = false;
        return;
    }
    end_unestablished({static_cast<const u8 *>(private_data), private_data != nullptr ? length : 0U});
}

void RoceId::end_unestablished(std::span<const u8> private_data)
{
    if (control_)
        control_->send(Control::rejection, private_data);
    if (Qp *carrier = std::exchange(carrier_, nullptr))
        carrier->hang_up();
    control_.reset();
    active_.reset();
    knows_peer_ = false;
    stage_ = Stage::ended;
}

void RoceId::read_control(Control &control)
{
    const Control::Message message = control.read();

    if (message == Control::ready_to_use)
        return opened();
    if (message == Control::none)
        return;
    if (stage_ != Stage::answered)
        return closed();

    CmEvent news = padded_event(RDMA_CM_EVENT_REJECTED, consumer_defined, nullptr);

    if (message == Control::rejection) {
        std::ranges::copy(control.private_data(), news.private_data.begin());
        news.param.conn.private_data_len = std::max<size_t>(rejection_size, control.private_data().size());
    }
    control_.reset();
    end_unestablished();
    report(news);
}

void RoceId::closed()
{
    carrier_ = nullptr;
    if (stage_ == Stage::answered && !hung_up_) {
        end_unestablished();
        return report(padded_event(RDMA_CM_EVENT_REJECTED, consumer_defined, nullptr));
    }
    if (peer_gone_)
        return;
    report(event_of(RDMA_CM_EVENT_DISCONNECTED));
    note_end(peer_gone_);
}

void RoceId::note_end(bool &side)
{
    stage_ = Stage::ended;
    knows_peer_ = false;
    if (std::exchange(side, true) || !hung_up_)
        return;
    if (peer_gone_)
        control_.reset();
    ending_due_ = Clock::now() + (peer_gone_ ? timewait : answer_time);
    wake_by(ending_due_);
}

// Before a connection is established, this stops the id's QP and no more.
bool RoceId::disconnect()
{
    require(stage_ >= Stage::requested, EINVAL);
    if (stage_ == Stage::connected || peer_gone_) {
        if (control_)
            control_->send(Control::end);
        note_end(hung_up_);
    } else if (carrier_ != nullptr && qp != nullptr) {
        // That ends the stream.
        hung_up_ = true;
    }
    stop_qp();
    if (hung_up_ && carrier_ != nullptr) {
        carrier_->hang_up();
        closed();
    }
    return std::exchange(owes_disconnection_, false);
}

void RoceId::silence()
{
    listener_.reset();
    active_.reset();
    control_.reset();
    ending_due_ = Time::max();
    stage_ = Stage::ended;
    CmId::silence();
}

} // namespace zwarp::user
