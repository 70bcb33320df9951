// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp doctor --listen
#include <algorithm>
#include <cstring>

#include "lib/error.h"
#include "tools/doctor/child.h"
#include "tools/doctor/protocol.h"

namespace zwarp::tools::doctor {
namespace {

constexpr double seconds_to_greet = 2;
constexpr double seconds_to_ask = 4 * longest_timeout;
constexpr double longest_session = 600;

// No descriptor if the address cannot be had, and then errno says why.
Fd bind_to(const Address &address, int type, bool for_multicast = false)
{
    Fd socket = make_socket(address, type);

    set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
    // For UDP this shares a port that is in use, as all who join a group must.
    if (type == SOCK_STREAM || for_multicast)
        set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(socket.get(), &address.any, address.size()) != 0 ||
        (type == SOCK_STREAM && listen(socket.get(), SOMAXCONN) != 0))
        return Fd();
    return socket;
}

class Session {
public:
    explicit Session(Fd connection) : lines_(std::move(connection)) {}

    // Nothing if the caller is no doctor.
    std::optional<Finding> serve(EngineChoice choice)
    {
        if (lines_.read(Deadline(seconds_to_greet)) != greeting)
            return std::nullopt;
        end_ = End::here(choice, lines_.fd());
        lines_.write(end_.line());
        for (const Deadline over(longest_session); !over.has_passed();) {
            const Deadline deadline(std::min(seconds_to_ask, over.milliseconds_left() / 1000.0));
            const Words words = split(lines_.read(deadline).value_or(""));

            if (words == Words{"end", "ok"})
                return Finding{State::ok, "caller", end_.remote + " found no fault on its way here"};
            if (words == Words{"end", "fault"})
                return Finding{State::fault, "caller",
                               end_.remote + " found a fault on its way here; see its report"};
            if (!answer(words))
                break;
        }
        return Finding{State::fault, "caller", end_.remote + " broke off its check"};
    }

private:
    struct OpenPort {
        uint16_t number;
        Fd socket;
        bool heard = false;
    };

    bool answer(const Words &words)
    {
        const std::string request = words.empty() ? "" : words[0];
        const Ports ports = ports_among(words, end_.ports);

        if (request == "open" && !ports.empty() && ports.size() <= most_open(end_.ports))
            open(words[1] == "tcp" ? SOCK_STREAM : SOCK_DGRAM, ports);
        else if (request == "heard")
            tell_what_was_heard();
        else if (request == "transfer" && ports.size() == 1 && !server_)
            start_transfer(ports[0]);
        else if (request == "called" && server_)
            tell_whether_called(*server_);
        else
            return false;
        return true;
    }

    void open(int type, const Ports &ports)
    {
        Ports opened;

        open_.clear();
        type_ = type;
        for (const uint16_t port : ports) {
            Fd socket = bind_to(local_.with_port(port), type, port == end_.ports.last);

            if (socket) {
                open_.push_back({port, std::move(socket)});
                opened.push_back(port);
            }
        }
        lines_.write(line_of("opened", opened));
    }

    [[nodiscard]] bool has_heard_caller(int socket) const
    {
        constexpr int most_strangers = 16;

        for (int i = 0; i < most_strangers; i++) {
            Address from;
            socklen_t size = sizeof(from);

            if (type_ == SOCK_STREAM ? !Fd(accept(socket, &from.any, &size))
                                     : recvfrom(socket, nullptr, 0, 0, &from.any, &size) < 0)
                break;
            if (from.has_host(caller_.host()))
                return true;
        }
        return false;
    }

    void tell_what_was_heard()
    {
        Ports heard;

        for (OpenPort &port : open_) {
            port.heard = port.heard || has_heard_caller(port.socket.get());
            if (port.heard)
                heard.push_back(port.number);
        }
        lines_.write(line_of("heard", heard));
    }

    void start_transfer(uint16_t port)
    {
        const Deadline deadline(longest_timeout);
        Words complaints{"failed"};

        open_.clear();
        server_.emplace([&] { serve_buffer(end_.user_level, local_.with_port(port), caller_); });
        while (const auto line = server_->read(deadline)) {
            if (*line == transfer_ready)
                return lines_.write(*line);
            complaints.push_back(*line);
        }
        lines_.write(join(complaints, " "));
    }

    void tell_whether_called(Child &server)
    {
        constexpr double seconds_to_look = 0.1;

        lines_.write(server.read(Deadline(seconds_to_look)) == transfer_called ? "called yes" : "called no");
    }

    Lines lines_;
    Address local_ = Address::local(lines_.fd()), caller_ = Address::remote(lines_.fd());
    End end_;
    int type_ = SOCK_STREAM;
    std::vector<OpenPort> open_;
    std::optional<Child> server_;
};

std::vector<Fd> listen_at(const Options &options)
{
    std::vector<Fd> sockets;

    for (const Address &address : resolve(options.host, options.port)) {
        // A kernel may lack one of the families.
        if (options.host.empty() && !Fd(socket(address.family(), SOCK_STREAM, 0)))
            continue;
        sockets.push_back(bind_to(address, SOCK_STREAM));
        if (!sockets.back())
            refuse(errno, text("cannot listen at %s: %s", address.name().c_str(), strerror(errno)));
    }
    require(!sockets.empty(), EAFNOSUPPORT, "cannot make a TCP socket");
    return sockets;
}

int print(Finding finding, bool as_json)
{
    Report report;

    report.add(std::move(finding));
    return report.print(as_json);
}

} // namespace

int answer_callers(const Options &options)
{
    const zw_ports range = ports_of(chooses_user_level(options.engine));
    const std::vector<Fd> sockets = listen_at(options);
    std::vector<pollfd> waits;

    waits.reserve(sockets.size());
    for (const Fd &socket : sockets)
        waits.push_back({socket.get(), POLLIN, 0});
    print({State::ok, "listener",
           text("listening on TCP port %u, for checks of that and of ports %u-%u", options.port, range.first,
                range.last)},
          options.json);
    for (;;) {
        poll(waits.data(), waits.size(), -1);
        for (const Fd &socket : sockets) {
            Fd connection(accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC));

            if (!connection)
                continue;

            const auto finding = Session(std::move(connection)).serve(options.engine);
            const int status = finding ? print(*finding, options.json) : 0;

            if (finding && options.once)
                return status;
        }
    }
}

} // namespace zwarp::tools::doctor
