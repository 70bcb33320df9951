// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether the devices of two hosts can meet through rdma_cm, and what to change if they cannot.
#include "tools/doctor/checks.h"
#include "tools/doctor/protocol.h"

namespace zwarp::tools::doctor {
namespace {

std::string describe(const Choice &device)
{
    if (device.kind == Kind::roce)
        return device.name + ", which speaks RoCE on the wire";
    if (device.driver != Driver::zwarp)
        return device.name + ", an iWARP device";
    return device.name + (device.kind == Kind::roce_link ? ", a RoCE link" : ", an iWARP link");
}

bool has_other_driver(const End &end)
{
    return !end.device.name.empty() && end.device.driver != Driver::zwarp;
}

std::string describe(const End &end)
{
    if (!end.user_level)
        return end.local + " has " + describe(end.device);
    return end.local + " has the user-level engine" +
           (has_other_driver(end) ? " and " + describe(end.device) : "");
}

class KindCheck {
public:
    KindCheck(Report &report, const End &here, const End &there) : report_(report), here_(here), there_(there)
    {
    }

    [[nodiscard]] bool run() const
    {
        const bool has_here = has_device(here_), has_there = has_device(there_);

        if (!has_here || !has_there)
            return false;
        if (here_.kind() != there_.kind()) {
            explain_difference();
            return false;
        }
        for (const End *end : {&here_, &there_}) {
            if (end->user_level && !other(*end).user_level && has_other_driver(*end) &&
                end->device.kind != end->kind())
                warn_of_adapter(*end);
        }
        return here_.kind() != Kind::roce_link || can_roce_links_meet();
    }

private:
    [[nodiscard]] const End &other(const End &end) const { return &end == &here_ ? there_ : here_; }

    [[nodiscard]] Fix at(const End &end, Fix fix) const
    {
        for (Step &step : fix)
            step.on_peer = &end == &there_;
        return fix;
    }

    [[nodiscard]] bool has_device(const End &end) const
    {
        const bool as_roce = other(end).kind() == Kind::roce_link;

        if (!end.unserved.empty())
            report_.fault("device-missing",
                          end.local + " is on " + end.unserved + ", which has no zwarp device",
                          at(end, {add_device(text("zwarp%u", end.free_number), end.unserved, as_roce)}));
        return end.unserved.empty();
    }

    void explain_difference() const
    {
        const std::string message =
            "rdma_cm cannot connect the two: " + describe(here_) + ", but " + describe(there_);

        if (here_.kind() == Kind::roce || there_.kind() == Kind::roce)
            remove_other_driver(message, here_.kind() == Kind::roce ? here_ : there_);
        else
            replace_roce_link(message, here_.kind() == Kind::roce_link ? here_ : there_);
    }

    void remove_other_driver(const std::string &message, const End &end) const
    {
        const std::string note = "No kind of zwarp link speaks RoCE on the wire. ";

        if (end.device.driver == Driver::software)
            report_.fault("kinds-differ", message, at(end, {delete_device(end.device.name)}),
                          note + "rdma_cm then chooses zwarp's link there.");
        else
            report_.fault("kinds-differ", message, {},
                          note + "Unload that adapter's RDMA driver, or use another interface.");
    }

    // An iWARP link is the cure that suits every peer.
    void replace_roce_link(const std::string &message, const End &end) const
    {
        const End &peer = other(end);
        Fix fix{delete_device(end.device.name)};

        if (!end.has_iwarp_link)
            fix.push_back(add_device(end.device.name, end.interface));
        report_.fault("kinds-differ", message, at(end, fix),
                      "Or keep the RoCE link, and give " + peer.local +
                          (peer.user_level ? " the module and" : "") + " one too (type zwarp_roce)" +
                          (peer.device.name.empty() ? "" : ", in place of " + peer.device.name) +
                          ". Change /etc/zwarp-devices.conf to match. By hand, zwarp's kinds all meet.");
    }

    void warn_of_adapter(const End &end) const
    {
        report_.add({State::warning,
                     "kinds-differ",
                     describe(end) + "; only the engine can meet " + other(end).device.name,
                     {},
                     "Start the programs on " + end.local + " with `zwarp run`."});
    }

    [[nodiscard]] bool can_roce_links_meet() const
    {
        if (resolve(here_.local, 0).front().is_loopback()) {
            report_.fault("roce-loopback",
                          "rdma_cm gives " + here_.local + " to " + here_.device.name +
                              ", and a RoCE link cannot serve a loopback address",
                          {}, "Use the host's own Ethernet address, as on rxe or an adapter.");
            return false;
        }
        for (const End *end : {&here_, &there_}) {
            if (auto finding = examine_qp1_port(end->device, end->ports.first)) {
                finding->message = "on " + end->local + ", " + finding->message;
                finding->fix = at(*end, finding->fix);
                report_.add(*finding);
            }
        }
        return here_.device.qp1_port == there_.device.qp1_port;
    }

    Report &report_;
    const End &here_, &there_;
};

} // namespace

bool can_meet(Report &report, const End &here, const End &there)
{
    return KindCheck(report, here, there).run();
}

} // namespace zwarp::tools::doctor
