// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Plays both ends of random verbs and rdma_cm calls on any RoCE v2 devices, and prints what they answer.
#include <cstring>
#include <random>

#include <arpa/inet.h>

#include "trace.h"

namespace differential {

uint16_t first_port;
Host server{"server"}, client{"client"};

namespace {

unsigned seed;
std::string wanted;
std::mt19937 generator; // NOLINT(bugprone-random-generator-seed): each episode seeds it
bool failed;

Context open_device(Host &host, const std::string &address)
{
    const std::string mapped = address.find(':') == std::string::npos ? "::ffff:" + address : address;
    const std::unique_ptr<ibv_device *[], Destroy<ibv_free_device_list>> devices(
        created(ibv_get_device_list(nullptr), "ibv_get_device_list"));

    require(inet_pton(AF_INET6, mapped.c_str(), host.gid.raw) == 1, address, " is no IP address");
    for (size_t i = 0; devices[i] != nullptr; i++) {
        Context context(created(ibv_open_device(devices[i]), "ibv_open_device"));

        for (int index = 0; index < 16; index++) {
            ibv_gid_entry entry{};

            if (ibv_query_gid_ex(context.get(), 1, index, &entry, 0) == 0 &&
                entry.gid_type == IBV_GID_TYPE_ROCE_V2 && memcmp(entry.gid.raw, host.gid.raw, 16) == 0) {
                host.context = context.get();
                host.gid_index = index;
                return context;
            }
        }
    }
    fail("no device has ", address, " as a RoCE v2 GID");
}

} // namespace

unsigned between(unsigned least, unsigned most)
{
    return least + generator() % (uint64_t{most} - least + 1);
}

void episode(const std::string &name, const std::function<void()> &play)
{
    if (!name.starts_with(wanted))
        return;
    // So an episode makes the same choices when it is played alone.
    generator.seed(std::hash<std::string>()(text(seed, name)));
    std::cout << "== " << seed << ' ' << name << std::endl;
    try {
        play();
    } catch (const std::exception &error) {
        std::cout << "FAILED: " << error.what() << std::endl;
        failed = true;
    }
}

} // namespace differential

int main(int count, char **arguments)
try {
    using namespace differential;

    require(count == 6 || count == 7,
            "usage: differential SERVER_ADDRESS CLIENT_ADDRESS PORT FIRST_SEED SEEDS [EPISODE_PREFIX]");
    const Context contexts[] = {open_device(server, arguments[1]), open_device(client, arguments[2])};
    const unsigned first = std::stoul(arguments[4]), seeds = std::stoul(arguments[5]);

    first_port = std::stoul(arguments[3]);
    wanted = count == 7 ? arguments[6] : "";
    for (seed = first; seed < first + seeds; seed++) {
        verbs_episodes();
        cm_episodes();
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 2;
}
