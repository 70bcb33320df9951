// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The zwarp command.
#include <optional>
#include <string_view>

#include "lib/counters.h"
#include "lib/error.h"
#include "lib/settings.h"
#include "lib/text.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/report.h"
#include "tools/run.h"

namespace zwarp::tools {
namespace {

using doctor::show;

constexpr const char *version = "zwarp 0.1\n";
constexpr const char *help = R"(usage: zwarp run [--engine user|kernel] [--sockets] [--] PROGRAM [ARGUMENT...]
       zwarp doctor [--json] [--engine user|kernel]
       zwarp doctor [--json] [--engine user|kernel] [--port N] [--timeout SECONDS] HOST
       zwarp doctor [--json] [--engine user|kernel] [--port N] [--once] --listen [ADDRESS]
       zwarp counters [FOLDER]
       zwarp --help | --version

run       Starts an RDMA program with a device to use: the kernel module's if there
          is one, and otherwise the user-level engine's, which needs no privilege.
          The exit status is the program's; 125 if zwarp itself fails, 126 if the
          program cannot be executed and 127 if it is not found.
          With --sockets, its TCP connections are carried over iWARP wherever the
          other end runs that way too.
doctor    Checks this machine's set-up, and gives the command that mends each fault.
          With HOST, checks the path to a host on which it runs with --listen: they
          meet at TCP port 18515, or N. It names blocked ports, and devices of kinds
          that cannot meet. The exit status is 1 if there is a fault.
counters  Prints what the user-level engine has counted in FOLDER, or in ZWARP_COUNTERS.

The user-level engine's settings, with their defaults:
  ZWARP_NETDEV=all           interfaces to make devices on; all is those that are up
  ZWARP_CRC=1                ask for a CRC on each frame
  ZWARP_MARKERS=0            ask for MPA markers
  ZWARP_EARLY_PLACEMENT=0    here the same as ZWARP_MARKERS
  ZWARP_STRICT=0             neither offer nor accept zwarp's extensions
  ZWARP_RFC7306=0            other peers have immediate data and atomics
  ZWARP_PEER_TIMEOUT=30      seconds after which a silent peer counts as dead
  ZWARP_PORTS=62500-63500    ports for QPs without rdma_cm
  ZWARP_TRANSPORT=roce       the kind of adapter that programs see; or iwarp, or ib
  ZWARP_COUNTERS=none        a folder to keep counters in

Those of --sockets:
  ZWARP_SOCKETS_PEERS=all    addresses and networks with which to try an upgrade
  ZWARP_SOCKETS_LOG=         a file, or stderr, that is told of each connection
  ZWARP_SOCKETS_BUFFER=1M    for each direction of an upgraded connection
  ZWARP_SOCKETS_SPIN=500     microseconds that a call polls before it sleeps
)";

// As env and timeout have it, apart from any status that the program might give.
constexpr int own_failure = 125;

[[noreturn]] void misuse(const char *problem, std::string_view word = "")
{
    refuse(EINVAL, text("%s%.60s; see zwarp --help", problem, std::string(word).c_str()));
}

bool asks_for_help(std::string_view word)
{
    return word == "--help" || word == "-h";
}

EngineChoice parse_engine(std::string_view word)
{
    if (spells(trim(word), "user"))
        return EngineChoice::user;
    if (!spells(trim(word), "kernel"))
        misuse("--engine takes user or kernel", word.empty() ? "" : ", not " + std::string(word));
    return EngineChoice::kernel;
}

// The value of `name`, if that is the option: from behind its "=", or else the next word.
std::optional<std::string_view> value_of(std::string_view name, std::string_view option, char **&words)
{
    if (option == name)
        return *words != nullptr ? *words++ : "";
    if (option.starts_with(name) && option[name.size()] == '=')
        return option.substr(name.size() + 1);
    return std::nullopt;
}

unsigned parse_option(const char *option, std::string_view word, unsigned most)
{
    const auto number = number_in(word);

    if (number == 0 || number > most)
        misuse(text("%s takes a number from 1 to %u", option, most).c_str(),
               word.empty() ? "" : ", not " + std::string(word));
    return static_cast<unsigned>(number);
}

int run_command(char **words)
{
    EngineChoice choice = EngineChoice::automatic;
    bool with_sockets = false;

    while (*words != nullptr && **words == '-') {
        const std::string_view option = *words++;

        if (option == "--")
            break;
        if (asks_for_help(option))
            return show(help);
        if (const auto engine = value_of("--engine", option, words))
            choice = parse_engine(*engine);
        else if (option == "--sockets")
            with_sockets = true;
        else
            misuse("run has no option ", option);
    }
    if (*words == nullptr)
        misuse("run needs a program");
    return run(choice, with_sockets, words);
}

int doctor_command(char **words)
{
    doctor::Options options;
    bool listens = false, has_port = false, has_timeout = false;

    while (*words != nullptr) {
        const std::string_view word = *words++;

        if (asks_for_help(word))
            return show(help);
        if (const auto engine = value_of("--engine", word, words)) {
            options.engine = parse_engine(*engine);
        } else if (const auto port = value_of("--port", word, words)) {
            options.port = parse_option("--port", *port, UINT16_MAX);
            has_port = true;
        } else if (const auto seconds = value_of("--timeout", word, words)) {
            options.timeout = parse_option("--timeout", *seconds, doctor::longest_timeout);
            has_timeout = true;
        } else if (word == "--json") {
            options.json = true;
        } else if (word == "--listen") {
            listens = true;
        } else if (word == "--once") {
            options.once = true;
        } else if (word.starts_with('-')) {
            misuse("doctor has no option ", word);
        } else if (!options.host.empty() || trim(word).empty()) {
            misuse("doctor takes one host, whose name is not empty");
        } else {
            options.host = trim(word);
        }
    }
    if (is_under_user_engine() && options.engine == EngineChoice::kernel)
        misuse("doctor cannot check the module from inside zwarp run");
    if (is_under_user_engine())
        options.engine = EngineChoice::user;
    if (options.once && !listens)
        misuse("--once needs --listen");
    if (has_timeout && (listens || options.host.empty()))
        misuse("--timeout is for checking the path to a host");
    if (listens)
        return doctor::answer_callers(options);
    if (!options.host.empty())
        return doctor::check_path(options);
    if (has_port)
        misuse("--port needs a host, or --listen");
    return doctor::check_machine(options);
}

int counters_command(char **words)
{
    const std::string folder = *words != nullptr ? *words : user::Settings::read().counters_folder;

    if (asks_for_help(folder))
        return show(help);
    if (folder.empty() || (*words != nullptr && words[1] != nullptr))
        misuse("counters needs one folder, or ZWARP_COUNTERS");
    return show(user::Counters::report(folder));
}

int obey(char **words)
{
    if (*words == nullptr)
        misuse("a command is needed");

    const std::string_view command = *words;

    if (asks_for_help(command))
        return show(help);
    if (command == "--version")
        return show(version);
    if (command == "run")
        return run_command(words + 1);
    if (command == "doctor")
        return doctor_command(words + 1);
    if (command != "counters")
        misuse("there is no command ", command);
    return counters_command(words + 1);
}

} // namespace
} // namespace zwarp::tools

int main(int argc, char **argv)
{
    int status = zwarp::tools::own_failure;

    zwarp::error_of([&] { status = zwarp::tools::obey(argv + (argc > 0 ? 1 : 0)); });
    return status;
}
