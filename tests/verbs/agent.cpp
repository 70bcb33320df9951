// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A verbs endpoint that a script drives, so that the script can be its peer on
// the wire. Each line of standard input is a command, and gets one line back:
// "ok" and the results, or "error" and the reason. Bytes travel as hexadecimal
// behind an "x", which keeps an empty string a word.
#include <map>
#include <utility>

#include "cases.h"
#include "datagram.h"
#include "window.h"

namespace verbs_test {
namespace {

template <typename Container>
std::string to_hex(const Container &bytes)
{
    constexpr std::string_view digits = "0123456789abcdef";
    std::string hex = "x";

    for (const auto each : bytes) {
        const auto byte = static_cast<std::uint8_t>(each);

        hex += digits[byte / 16U];
        hex += digits[byte % 16U];
    }
    return hex;
}

class Words {
public:
    explicit Words(const std::string &line) : rest_(line) {}

    template <typename T = std::uint64_t>
    T next()
    {
        T value{};

        require(static_cast<bool>(rest_ >> value), "an argument is missing");
        return value;
    }

    std::string bytes()
    {
        const auto hex = next<std::string>();
        const auto digit = [&](std::size_t i) {
            return hex.at(i) <= '9' ? hex.at(i) - '0' : hex.at(i) - 'a' + 10;
        };
        std::string result;

        for (std::size_t i = 1; i < hex.size(); i += 2)
            result += static_cast<char>(16 * digit(i) + digit(i + 1));
        return result;
    }

private:
    std::istringstream rest_;
};

class Agent {
public:
    explicit Agent(const Options &options) : options_(options), listener_(options.passive, options.port) {}

    std::string obey(const std::string &line)
    {
        using Command = std::string (Agent::*)(Words &);
        static const std::map<std::string, Command> commands{
            {"connect", &Agent::connect},
            {"request", &Agent::request},
            {"accept", &Agent::accept},
            {"reject", &Agent::reject},
            {"qp", &Agent::qp},
            {"join", &Agent::join},
            {"attach", &Agent::attach},
            {"disconnect", &Agent::disconnect},
            {"abort", &Agent::abort},
            {"event", &Agent::event},
            {"async", &Agent::async_event},
            {"region", &Agent::region},
            {"load", &Agent::load},
            {"window", &Agent::window},
            {"invalidate", &Agent::invalidate},
            {"borrow", &Agent::borrow},
            {"post", &Agent::post},
            {"receive", &Agent::receive},
            {"completion", &Agent::completion},
            {"idle", &Agent::idle},
            {"set", &Agent::set},
            {"reset", &Agent::reset},
        };
        Words words(line);
        const auto command = commands.find(words.next<std::string>());

        require(command != commands.end(), "unknown command");
        return (this->*command->second)(words);
    }

private:
    Endpoint &end()
    {
        require(end_ != nullptr, "there is no QP");
        return *end_;
    }

    // ADDRESS PORT PRIVATE_DATA
    std::string connect(Words &words)
    {
        const Host peer = Host::parse(words.next<std::string>());

        end_ = std::make_unique<Endpoint>(options_.passive, peer, words.next<std::uint16_t>(), Shape{});
        end_->connect(words.bytes());
        return "";
    }

    // -> PRIVATE_DATA
    std::string request(Words & /*words*/)
    {
        ConnectRequest request = listener_.next_request();

        request_ = std::move(request.id);
        return to_hex(request.private_data);
    }

    // PRIVATE_DATA
    std::string accept(Words &words)
    {
        require(request_ != nullptr, "there is no request");
        end_ = std::make_unique<Endpoint>(std::move(request_), Shape{});
        end_->accept(words.bytes());
        return "";
    }

    // PRIVATE_DATA
    std::string reject(Words &words)
    {
        const std::string reason = words.bytes();

        require(request_ != nullptr, "there is no request");
        succeed(rdma_reject(request_.get(), reason.data(), static_cast<std::uint8_t>(reason.size())),
                "rdma_reject");
        return "";
    }

    // TYPE -> NUMBER, of a QP that is not for rdma_cm
    std::string qp(Words &words)
    {
        const Shape shape{.type = static_cast<ibv_qp_type>(words.next())};

        end_ = std::make_unique<Endpoint>(Device::of(options_.passive), shape);
        return text(end_->address().number);
    }

    // ADDRESS NUMBER, of the QP to connect to or to send datagrams to
    std::string join(Words &words)
    {
        const QpAddress peer{gid_of(words.next<std::string>()), words.next<std::uint32_t>()};

        if (end().qp()->qp_type == IBV_QPT_UD)
            route_ = std::make_unique<Route>(end(), peer);
        else
            end().join(peer);
        return "";
    }

    // GID 1|0, to attach to that multicast group or to detach from it
    std::string attach(Words &words)
    {
        const ibv_gid group = gid_of(words.next<std::string>());

        succeed((words.next<bool>() ? ibv_attach_mcast : ibv_detach_mcast)(end().qp(), &group, 0), "attach");
        return "";
    }

    std::string disconnect(Words & /*words*/)
    {
        end().disconnect();
        return "";
    }

    std::string abort(Words & /*words*/)
    {
        end().move_to_error();
        return "";
    }

    // -> NAME PRIVATE_DATA
    std::string event(Words & /*words*/)
    {
        const CmEvent event = next_event(end().events());

        return text(rdma_event_str(event.type), ' ', to_hex(event.private_data));
    }

    // -> TYPE
    std::string async_event(Words & /*words*/) { return text(end().next_async_event()); }

    // RIGHTS OTHER_PD CONTENTS PAGE_OFFSET -> REGION ADDRESS KEY
    std::string region(Words &words)
    {
        const auto rights = words.next<unsigned>();
        ibv_pd *pd = words.next<bool>() ? other_pds_.emplace_back(end().other_pd()).get() : end().pd();
        const std::string contents = words.bytes();
        const Region &made = regions_.emplace_back(pd, contents.size(), rights, words.next() % page);

        std::copy(contents.begin(), contents.end(), made.bytes().begin());
        return text(regions_.size() - 1, ' ', made.remote().address, ' ', made.remote().key);
    }

    // REGION -> CONTENTS
    std::string load(Words &words) { return to_hex(regions_.at(words.next()).bytes()); }

    // REGION -> KEY, of a window of type 2 on all of it
    std::string window(Words &words)
    {
        const Region &region = regions_.at(words.next());

        window_ = std::make_unique<Window>(end(), IBV_MW_TYPE_2);
        return text(window_->bind(region, {0, region.size()}).key);
    }

    std::string invalidate(Words & /*words*/)
    {
        require(window_ != nullptr, "there is no window");
        window_->invalidate();
        return "";
    }

    // ADDRESS KEY, for the next request to use in place of its region's
    std::string borrow(Words &words)
    {
        borrowed_ = Remote{words.next(), words.next<std::uint32_t>()};
        return "";
    }

    // ID OPCODE FLAGS REGION ADDRESS KEY IMMEDIATE OPERAND SWAP
    std::string post(Words &words)
    {
        Request request{words.next(), static_cast<ibv_wr_opcode>(words.next())};

        request.flags = words.next<unsigned>();
        request.local = regions_.at(words.next()).sges();
        if (const auto other = std::exchange(borrowed_, {}))
            request.local = {{other->address, request.local.at(0).length, other->key}};
        request.remote = {words.next(), words.next<std::uint32_t>()};
        request.immediate = htobe32(words.next<std::uint32_t>());
        request.operand = words.next();
        request.swap = words.next();
        if (route_ != nullptr) {
            request.route = route_->ah.get();
            request.qp_num = route_->qp_num;
        }
        end().post(request);
        return "";
    }

    // ID REGION
    std::string receive(Words &words)
    {
        const auto id = words.next();

        end().receive(id, regions_.at(words.next()).sges());
        return "";
    }

    // send|receive -> ID STATUS LENGTH OPCODE FLAGS IMMEDIATE SOURCE_QP
    std::string completion(Words &words)
    {
        const ibv_wc done =
            next_completion(words.next<std::string>() == "send" ? end().send_cq() : end().recv_cq());

        return text(done.wr_id, ' ', done.status, ' ', done.byte_len, ' ', done.opcode, ' ', done.wc_flags,
                    ' ', be32toh(done.imm_data), ' ', done.src_qp);
    }

    // Fails if a completion is waiting.
    std::string idle(Words & /*words*/)
    {
        end().expect_no_completions();
        return "";
    }

    // NAME VALUE, of a variable that the user-level engine reads for each connection
    std::string set(Words &words)
    {
        const auto name = words.next<std::string>();

        succeed(setenv(name.c_str(), words.bytes().c_str(), 1), "setenv");
        return "";
    }

    // Destroys everything but the listener, and fails if a guard was written.
    std::string reset(Words & /*words*/)
    {
        const auto end = std::move(end_);
        const auto other_pds = std::exchange(other_pds_, {});
        const auto regions = std::exchange(regions_, {});

        request_.reset();
        window_.reset();
        route_.reset();
        if (end != nullptr)
            end->destroy_qp();
        for (const Region &region : regions)
            region.expect_guards();
        return "";
    }

    Options options_;
    Listener listener_;
    CmId request_;
    std::unique_ptr<Endpoint> end_;
    std::vector<Pd> other_pds_;
    std::vector<Region> regions_;
    std::unique_ptr<Window> window_;
    std::unique_ptr<Route> route_;
    std::optional<Remote> borrowed_;
};

} // namespace

void run_agent(const Options &options)
{
    Agent agent(options);

    std::ios::sync_with_stdio(false);
    std::cout << "ok" << std::endl;
    for (std::string line; std::getline(std::cin, line);) {
        try {
            const std::string results = agent.obey(line);

            std::cout << "ok " << results << std::endl;
        } catch (const std::exception &error) {
            std::cout << "error " << error.what() << std::endl;
        }
    }
}

} // namespace verbs_test
