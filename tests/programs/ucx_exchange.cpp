// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A UCX client and server that meet by socket address, and check each other's messages.
// The server prints its port, which UCX chooses if it is given as 0.
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include <arpa/inet.h>
#include <sched.h>
#include <ucp/api/ucp.h>

namespace {

using Values = std::vector<unsigned>;

constexpr ucp_request_param_t no_options{};

void check(ucs_status_t status, const char *operation)
{
    if (status == UCS_OK)
        return;
    std::fprintf(stderr, "%s: %s\n", operation, ucs_status_string(status));
    std::exit(EXIT_FAILURE);
}

Values message(bool from_server, unsigned count)
{
    Values values(count);

    for (unsigned index = 0; index < count; index++)
        values[index] = (index + count) * 2654435761U + (from_server ? 1 : 0);
    return values;
}

class End {
public:
    End()
    {
        ucp_params_t features{};
        const ucp_worker_params_t defaults{};

        features.field_mask = UCP_PARAM_FIELD_FEATURES;
        features.features = UCP_FEATURE_TAG;
        check(ucp_init(&features, nullptr, &context_), "ucp_init");
        check(ucp_worker_create(context_, &defaults, &worker_), "ucp_worker_create");
    }

    End(const End &) = delete;
    End &operator=(const End &) = delete;

    ~End()
    {
        if (listener_ != nullptr)
            ucp_listener_destroy(listener_);
        ucp_worker_destroy(worker_);
        ucp_cleanup(context_);
    }

    void accept(const ucs_sock_addr_t &address)
    {
        ucp_listener_params_t listening{};
        ucp_listener_attr_t bound{};
        ucp_ep_params_t accepting{};

        listening.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        listening.sockaddr = address;
        listening.conn_handler = {
            [](ucp_conn_request_h request, void *self) { static_cast<End *>(self)->request_ = request; },
            this};
        check(ucp_listener_create(worker_, &listening, &listener_), "ucp_listener_create");
        bound.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
        check(ucp_listener_query(listener_, &bound), "ucp_listener_query");
        std::printf("listening on port %u\n",
                    ntohs(reinterpret_cast<sockaddr_in *>(&bound.sockaddr)->sin_port));
        std::fflush(stdout);

        progress_until([this] { return request_ != nullptr; });
        accepting.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        accepting.conn_request = request_;
        open(accepting);
    }

    void connect(const ucs_sock_addr_t &address)
    {
        ucp_ep_params_t calling{};

        calling.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
        calling.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        calling.sockaddr = address;
        open(calling);
    }

    void send(const Values &values)
    {
        finish(ucp_tag_send_nbx(endpoint_, values.data(), values.size() * sizeof(unsigned), 0, &no_options),
               "sending");
    }

    void expect(const Values &wanted)
    {
        Values got(wanted.size());

        finish(ucp_tag_recv_nbx(worker_, got.data(), got.size() * sizeof(unsigned), 0, 0, &no_options),
               "receiving");
        check(got == wanted ? UCS_OK : UCS_ERR_IO_ERROR, "comparing");
    }

    void close() { finish(ucp_ep_close_nbx(endpoint_, &no_options), "closing"); }

    // UCX reports the peer's close as an error.
    void await_close()
    {
        ucp_request_param_t at_once{};

        progress_until([this] { return failure_ != UCS_OK; });
        check(failure_ == UCS_ERR_CONNECTION_RESET ? UCS_OK : failure_, "the peer's close");
        at_once.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        at_once.flags = UCP_EP_CLOSE_FLAG_FORCE;
        failure_ = UCS_OK;
        finish(ucp_ep_close_nbx(endpoint_, &at_once), "closing");
    }

private:
    void open(ucp_ep_params_t params)
    {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {
            [](void *self, ucp_ep_h, ucs_status_t status) { static_cast<End *>(self)->failure_ = status; },
            this};
        check(ucp_ep_create(worker_, &params, &endpoint_), "ucp_ep_create");
    }

    void progress_until(auto done)
    {
        while (!done()) {
            if (ucp_worker_progress(worker_) == 0)
                sched_yield();
        }
    }

    void finish(ucs_status_ptr_t request, const char *operation)
    {
        if (!UCS_PTR_IS_PTR(request))
            return check(UCS_PTR_STATUS(request), operation);
        progress_until(
            [&] { return ucp_request_check_status(request) != UCS_INPROGRESS || failure_ != UCS_OK; });

        const ucs_status_t status = ucp_request_check_status(request);

        check(status == UCS_INPROGRESS ? failure_ : status, operation);
        ucp_request_free(request);
    }

    ucp_context_h context_ = nullptr;
    ucp_worker_h worker_ = nullptr;
    ucp_listener_h listener_ = nullptr;
    ucp_conn_request_h request_ = nullptr;
    ucp_ep_h endpoint_ = nullptr;
    ucs_status_t failure_ = UCS_OK;
};

// From what fits in a header to what takes a rendezvous. That cannot be last: the client's
// close might overtake its word that it has the data.
constexpr unsigned counts[] = {1, 1000, 1 << 18, 2};

void serve(const ucs_sock_addr_t &address)
{
    End end;

    end.accept(address);
    for (const unsigned count : counts) {
        end.expect(message(false, count));
        end.send(message(true, count));
    }
    end.await_close();
}

void call(const ucs_sock_addr_t &address)
{
    End end;

    end.connect(address);
    for (const unsigned count : counts) {
        end.send(message(false, count));
        end.expect(message(true, count));
    }
    end.close();
}

} // namespace

int main(int argc, char **argv)
{
    sockaddr_in at{};

    if (argc != 4 || inet_pton(AF_INET, argv[2], &at.sin_addr) != 1) {
        std::fputs("usage: ucx_exchange server|client IPV4_ADDRESS PORT\n", stderr);
        return EXIT_FAILURE;
    }
    at.sin_family = AF_INET;
    at.sin_port = htons(std::strtoul(argv[3], nullptr, 10));
    (std::string_view(argv[1]) == "server" ? serve : call)({reinterpret_cast<sockaddr *>(&at), sizeof(at)});
    std::printf("verified with UCX %s\n", ucp_get_version_string());
}
