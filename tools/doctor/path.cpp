// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp doctor HOST
#include <sys/socket.h>

#include <linux/errqueue.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/error.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"
#include "tools/doctor/protocol.h"

namespace zwarp::tools::doctor {
namespace {

constexpr size_t most_tried = 1024;
constexpr double seconds_between_looks = 0.1;
constexpr unsigned looks_between_datagrams = 5;
// An answer may have to wait for a library to start on a slow machine.
constexpr unsigned timeouts_for_work = 4;
constexpr const char *other_firewalls =
    "That lasts until the firewall is reloaded. With ufw, firewalld or a firewall between the hosts, open "
    "the same there.";

enum class Reply { none, reset, rejection, no_route };

// An attempt to reach one port.
class Probe {
public:
    // From any address, if `from` has none.
    Probe(const Address &from, const Address &to, int type) : socket_(make_socket(to, type)), to_(to)
    {
        // ICMP tells a firewall's rejection from a closed port, and only this shows the message.
        if (to.family() == AF_INET)
            set_socket_option(socket_.get(), IPPROTO_IP, IP_RECVERR, 1);
        else
            set_socket_option(socket_.get(), IPPROTO_IPV6, IPV6_RECVERR, 1);
        if (from.is_known()) {
            set_socket_option(socket_.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
            (void)!bind(socket_.get(), &from.any, from.size());
        }
        if (connect(socket_.get(), &to.any, to.size()) != 0 && errno != EINPROGRESS)
            error_ = errno;
    }

    [[nodiscard]] int fd() const { return socket_.get(); }
    [[nodiscard]] uint16_t port() const { return to_.port(); }
    [[nodiscard]] int error() const { return error_; }
    Fd take_socket() { return std::move(socket_); }

    void send_datagram() const { send(fd(), greeting, strlen(greeting), 0); }

    Reply reply()
    {
        if (error_ == 0)
            error_ = socket_option<int>(fd(), SOL_SOCKET, SO_ERROR);
        if (reply_ == Reply::none)
            reply_ = icmp_reply();
        if (reply_ == Reply::none && error_ != 0 && error_ != ETIMEDOUT)
            reply_ = error_ == ECONNREFUSED ? Reply::reset : Reply::no_route;
        return reply_;
    }

private:
    static bool is_rejection(const sock_extended_err &message)
    {
        if (message.ee_origin == SO_EE_ORIGIN_ICMP)
            return message.ee_type == ICMP_DEST_UNREACH && message.ee_code != ICMP_NET_UNREACH &&
                   message.ee_code != ICMP_HOST_UNREACH;
        return message.ee_type == ICMP6_DST_UNREACH && message.ee_code != ICMP6_DST_UNREACH_NOROUTE &&
               message.ee_code != ICMP6_DST_UNREACH_ADDR;
    }

    Reply icmp_reply()
    {
        alignas(cmsghdr) std::array<char, 256> control{};
        sock_extended_err message{};
        msghdr header{};

        header.msg_control = control.data();
        header.msg_controllen = control.size();
        if (recvmsg(fd(), &header, MSG_ERRQUEUE) < 0 || CMSG_FIRSTHDR(&header) == nullptr)
            return Reply::none;
        std::memcpy(&message, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof(message));
        error_ = static_cast<int>(message.ee_errno);
        return is_rejection(message) ? Reply::rejection : Reply::no_route;
    }

    Fd socket_;
    Address to_;
    int error_ = 0;
    Reply reply_ = Reply::none;
};

bool holds(const Ports &sorted, uint16_t port)
{
    return std::binary_search(sorted.begin(), sorted.end(), port);
}

Ports sample_of(zw_ports range)
{
    const size_t span = range.last - range.first, count = std::min(span + 1, most_tried);
    Ports ports;

    for (size_t i = 0; i < count; i++)
        ports.push_back(range.first + i * span / (count - 1));
    return ports;
}

struct Survey {
    Ports open, blocked;
    bool refused = false;
};

// Takes in the ports that were not tried, where all that were tried around them are blocked.
Ports widened(const Survey &survey, zw_ports range)
{
    Ports ports;

    for (unsigned port = range.first; port <= range.last; port++) {
        const auto open = std::lower_bound(survey.open.begin(), survey.open.end(), port);
        const auto blocked = std::lower_bound(survey.blocked.begin(), survey.blocked.end(), port);
        const unsigned next_open = open != survey.open.end() ? *open : UINT32_MAX;
        const unsigned last_open = open != survey.open.begin() ? open[-1] : 0;
        const bool blocked_above = blocked != survey.blocked.end() && *blocked < next_open;
        const bool blocked_below = blocked != survey.blocked.begin() && blocked[-1] > last_open;

        if (port != next_open && (blocked_above || blocked_below))
            ports.push_back(port);
    }
    return ports;
}

// The listener has stopped making sense.
struct BrokenOff {};

class PathCheck {
public:
    PathCheck(Report &report, const Options &options, Fd connection)
        : report_(report), options_(options), lines_(std::move(connection))
    {
    }

    void check()
    {
        const auto there = End::parse(ask(greeting));

        if (!there)
            throw BrokenOff();
        there_ = *there;
        here_ = End::here(options_.engine, lines_.fd());
        report_.pass("listener", text("TCP port %u of %s is open, and zwarp doctor answers there",
                                      remote_.port(), here_.remote.c_str()));
        compare_ends();

        const Ports open = check_ports(SOCK_STREAM, "TCP", "tcp");

        check_ports(SOCK_DGRAM, "UDP", "udp");

        // A RoCE link's transfer needs QP1, and then may take any TCP port of the range.
        const bool is_hindered = has_roce_links() && report_.has_fault();

        if (can_meet(report_, here_, there_) && !is_hindered && !open.empty())
            check_transfer(open.front());
        lines_.write(report_.has_fault() ? "end fault" : "end ok");
    }

private:
    [[nodiscard]] bool has_roce_links() const
    {
        return here_.kind() == Kind::roce_link && there_.kind() == Kind::roce_link;
    }

    // What depends on the range of ports.
    [[nodiscard]] std::string users() const
    {
        return has_roce_links() ? "RoCE links" : "QPs without rdma_cm";
    }

    std::string ask(const std::string &request)
    {
        lines_.write(request);
        if (const auto line = lines_.read(Deadline(timeouts_for_work * options_.timeout)))
            return *line;
        throw BrokenOff();
    }

    Ports ask_for_ports(const std::string &request, const char *answer)
    {
        const Words words = split(ask(request));

        if (words.empty() || words[0] != answer)
            throw BrokenOff();
        return ports_among(words, there_.ports);
    }

    void compare_ends() const
    {
        const std::string ours = text("%u-%u", here_.ports.first, here_.ports.last);
        const std::string theirs = text("%u-%u", there_.ports.first, there_.ports.last);

        if (ours != theirs)
            report_.fault("ports-differ",
                          users() + " use ports " + ours + " here, but " + theirs + " on " + here_.remote,
                          {here_.user_level
                               ? Step{"export ZWARP_PORTS=" + theirs, false}
                               : Step{"echo " + theirs + " >/sys/module/zwarp/parameters/ports"}});
        if (here_.local != there_.remote || here_.remote != there_.local)
            report_.add({State::warning,
                         "address-translated",
                         "the connection from " + here_.local + " to " + here_.remote +
                             " arrives as one from " + there_.remote + " to " + there_.local,
                         {},
                         users() + " need hosts that reach each other at their own addresses."});
    }

    // A port is open once the listener has heard us there: something else might answer in its place.
    void try_ports(int type, const char *protocol, const Ports &batch, Survey &survey)
    {
        const Ports opened = ask_for_ports(line_of(text("open %s", protocol), batch), "opened");
        std::vector<Probe> probes;
        Ports heard;

        for (const uint16_t port : batch) {
            if (holds(opened, port))
                probes.emplace_back(local_.with_port(0), remote_.with_port(port), type);
        }

        const auto is_unsettled = [&](Probe &probe) {
            return !holds(heard, probe.port()) && probe.reply() == Reply::none;
        };
        const Deadline deadline(options_.timeout);

        for (unsigned look = 0; std::ranges::any_of(probes, is_unsettled) && !deadline.has_passed(); look++) {
            for (Probe &probe : probes) {
                if (type == SOCK_DGRAM && look % looks_between_datagrams == 0 && is_unsettled(probe))
                    probe.send_datagram();
            }
            Deadline(seconds_between_looks).wait(nullptr, 0);
            heard = ask_for_ports("heard", "heard");
        }
        for (Probe &probe : probes) {
            (holds(heard, probe.port()) ? survey.open : survey.blocked).push_back(probe.port());
            survey.refused = survey.refused || (!holds(heard, probe.port()) && probe.reply() != Reply::none);
        }
    }

    // Returns those that are open.
    Ports check_ports(int type, const char *title, const char *protocol)
    {
        const zw_ports range = there_.ports;
        const Ports all = sample_of(range);
        Survey survey;

        for (auto next = all.begin(); next != all.end();) {
            const auto first = next;

            next += std::min<ptrdiff_t>(all.end() - next, most_open(range));
            try_ports(type, protocol, Ports(first, next), survey);
        }

        const std::string subject =
            text("%s ports %u-%u of %s", title, range.first, range.last, here_.remote.c_str());

        if (!survey.blocked.empty())
            report_blocked(title, protocol, widened(survey, range), survey.refused);
        else if (survey.open.empty())
            report_.add({State::warning, "ports-busy", subject + " are all in use, so none was tried"});
        else
            report_.pass("ports", subject + text(" are open (%zu tried)", survey.open.size()));
        return survey.open;
    }

    // Hosts limit the rate of their ICMP messages, so one refusal speaks for the silent ports too.
    void report_blocked(const char *title, const char *protocol, const Ports &ports, bool refused) const
    {
        const Step step = open_firewall(there_.has_nft, there_.remote, protocol, ports);

        report_.fault(refused ? "port-refused" : "port-dropped",
                      text("a firewall %s %s port%s ", refused ? "rejects" : "drops", title,
                           ports.size() == 1 ? "" : "s") +
                          spans_of(ports) + " of " + here_.remote + ", which " + users() + " need",
                      {step}, other_firewalls);
    }

    // The listener cannot take QP1's port, so only a connect that goes unanswered shows a firewall there.
    void report_blocked_qp1()
    {
        const bool has_arrived = ask("called") == "called yes";
        const End &end = has_arrived ? here_ : there_;
        Step step = open_firewall(end.has_nft, end.remote, "udp", {end.device.qp1_port});

        step.on_peer = !has_arrived;
        report_.fault("qp1-blocked",
                      text("rdma_cm's %s does not arrive at UDP port %u of %s: a firewall blocks that",
                           has_arrived ? "reply" : "request", end.device.qp1_port,
                           (has_arrived ? here_.local : here_.remote).c_str()),
                      {step}, other_firewalls);
    }

    Outcome transfer(uint16_t port)
    {
        const bool may_wait = here_.kind() == Kind::iwarp && !here_.user_level && port_mapper_runs();

        return attempt(
            [&] { write_and_read(here_.user_level, local_.with_port(0), remote_.with_port(port)); },
            timeouts_for_work * options_.timeout + (may_wait ? port_mapper_seconds : 0));
    }

    void check_transfer(uint16_t port)
    {
        const auto engine = [](const End &end) {
            if (end.kind() == Kind::roce_link)
                return "a RoCE link";
            return end.user_level ? "the user-level engine" : "the module";
        };
        const std::string subject = text("from %s here to %s at %s", engine(here_), engine(there_),
                                         remote_.with_port(port).name().c_str());
        const std::string answer = ask(text("transfer %u", port));
        Outcome outcome =
            answer == transfer_ready ? transfer(port) : Outcome{false, {"the other end " + answer}};
        const bool is_unanswered = take_unanswered_connect(outcome);
        const unsigned milliseconds = take_connect_time(outcome.output);

        if (here_.kind() == Kind::iwarp && !here_.user_level)
            check_connect_time(report_, here_.remote, milliseconds);
        if (outcome.succeeded)
            report_.pass("transfer", text("%zu KiB went by RDMA %s, and came back unchanged",
                                          transfer_size >> 10, subject.c_str()));
        else if (is_unanswered && has_roce_links())
            report_blocked_qp1();
        else
            report_.fault(
                "transfer-failed", "RDMA " + subject + " does not work: " + join(outcome.output, "; "), {},
                "Run zwarp doctor alone on both hosts. If it stalled, see that the whole path carries "
                "packets of the interfaces' MTU.");
    }

    Report &report_;
    const Options &options_;
    Lines lines_;
    Address local_ = Address::local(lines_.fd()), remote_ = Address::remote(lines_.fd());
    End here_, there_;
};

// `from` is where the probe came from.
Finding explain_failure(Probe &probe, const Address &from, const Address &to)
{
    const std::string port = text("TCP port %u of %s", to.port(), to.host_name().c_str());
    const Reply reply = probe.reply();

    if (reply == Reply::no_route)
        return {State::fault,
                "host-unreachable",
                "cannot reach " + to.host_name() + ": " + strerror(probe.error()),
                {},
                "See that the host is up at that address, and that there is a route to it."};
    if (reply == Reply::reset)
        return {State::fault,
                "listener-missing",
                "nothing listens on " + port,
                {{"zwarp doctor --listen" + (to.port() == usual_port ? "" : text(" --port %u", to.port())),
                  false, true}},
                "If that runs already, a firewall rejects the port with a TCP reset."};

    // The other host has not said which it has, and is likely to be like this one.
    const Step step = open_firewall(prefers_nft(), from.host_name(), "tcp", {to.port()});

    if (reply == Reply::rejection)
        return {State::fault, "port-refused", "a firewall rejects " + port, {step}, other_firewalls};
    return {State::fault,
            "port-dropped",
            port + " does not answer: a firewall drops it, or the host is down",
            {step},
            other_firewalls};
}

// The first of a name's addresses that answers is checked, as a program would use it.
void call(Report &report, const Options &options, const std::vector<Address> &addresses)
{
    constexpr size_t most_addresses = 8;
    std::vector<Finding> failures;

    for (const Address &address : addresses) {
        Probe probe({}, address, SOCK_STREAM);
        const Address from = Address::local(probe.fd());
        pollfd settled{probe.fd(), POLLOUT, 0};

        if (probe.error() == 0 && Deadline(options.timeout).wait(&settled, 1) &&
            probe.reply() == Reply::none && probe.error() == 0) {
            for (Finding &failure : failures)
                report.add({State::warning, failure.id, failure.message, failure.fix, failure.note});
            try {
                PathCheck(report, options, probe.take_socket()).check();
            } catch (const BrokenOff &) {
                report.fault("listener-foreign",
                             "what listens at " + address.name() + " does not answer as zwarp doctor does",
                             {},
                             "That port is open. If another program has it, give both ends another with "
                             "--port. A listener "
                             "serves one caller at a time.");
            }
            return;
        }
        failures.push_back(explain_failure(probe, from, address));
        if (failures.size() == most_addresses)
            break;
    }
    for (Finding &failure : failures)
        report.add(std::move(failure));
}

} // namespace

int check_path(const Options &options)
{
    std::vector<Address> addresses;
    Report report;

    try {
        addresses = resolve(options.host, options.port);
    } catch (const Refusal &refusal) {
        report.fault("host-unknown", refusal.why, {},
                     "Give a name or an address alone; a port goes behind --port.");
    }
    call(report, options, addresses);
    return report.print(options.json);
}

} // namespace zwarp::tools::doctor
