// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/report.h"

#include <algorithm>
#include <array>

#include "lib/error.h"

namespace zwarp::tools::doctor {
namespace {

// The bytes in the first character, or 0 if that is a control or is not UTF-8.
size_t printable_size(std::string_view bytes)
{
    constexpr std::array<unsigned, 5> least{0, 0, 0xa0, 0x800, 0x10000};
    const unsigned lead = static_cast<unsigned char>(bytes[0]);
    const size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    unsigned code = lead & 0x7fU >> size;

    if (lead < 0xc0 || lead >= 0xf8 || bytes.size() < size)
        return lead >= ' ' && lead < 0x7f ? 1 : 0;
    for (const unsigned char next : bytes.substr(1, size - 1)) {
        if (next >> 6 != 2)
            return 0;
        code = code << 6 | (next & 0x3f);
    }
    return code >= least[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

// Keeps what is printable, but for the special characters, and has `escape` spell the other bytes.
std::string escaped(std::string_view bytes, std::string_view special, std::string (*escape)(unsigned char))
{
    std::string result;

    while (!bytes.empty()) {
        const size_t size = special.find(bytes[0]) == std::string_view::npos ? printable_size(bytes) : 0;

        result += size != 0 ? std::string(bytes.substr(0, size)) : escape(bytes[0]);
        bytes.remove_prefix(std::max<size_t>(size, 1));
    }
    return result;
}

std::string printable(std::string_view bytes)
{
    return escaped(bytes, "", [](unsigned char byte) { return text("\\x%02x", byte); });
}

std::string json_string(std::string_view utf8)
{
    const auto escape = [](unsigned char byte) {
        return text(byte == '"' || byte == '\\' ? "\\%c" : "\\u%04x", byte);
    };

    return '"' + escaped(utf8, "\"\\", escape) + '"';
}

template <typename Item>
std::string json_array(const std::vector<Item> &items, std::string (*json)(const Item &))
{
    std::string list;

    for (const Item &item : items)
        list += (list.empty() ? "" : ", ") + json(item);
    return '[' + list + ']';
}

const char *name_of(State state)
{
    return state == State::ok ? "ok" : state == State::warning ? "warning" : "fault";
}

std::string step_as_json(const Step &step)
{
    return R"({"command": )" + json_string(step.command) +
           text(R"(, "root": %s, "host": "%s", "needs": [%s]})", step.root ? "true" : "false",
                step.on_peer ? "peer" : "here", step.needs.empty() ? "" : json_string(step.needs).c_str());
}

std::string finding_as_json(const Finding &finding)
{
    return text(R"({"id": "%s", "state": "%s", "message": )", finding.id.c_str(), name_of(finding.state)) +
           json_string(printable(finding.message)) + R"(, "fix": )" + json_array(finding.fix, step_as_json) +
           R"(, "note": )" + json_string(printable(finding.note)) + '}';
}

// A command has a line to itself, so that it can be copied whole.
std::string finding_as_text(const Finding &finding)
{
    const std::string margin(9, ' ');
    std::string lines = text("%-9s", name_of(finding.state)) + printable(finding.message);
    std::string last_heading;

    lines += finding.state == State::ok ? "\n" : " [" + finding.id + "]\n";
    for (const Step &step : finding.fix) {
        const std::string heading = text("%s%s%s%s:", step.root ? "As root" : "In your own shell",
                                         step.on_peer ? " on the other host" : "",
                                         step.needs.empty() ? "" : ", after setting ", step.needs.c_str());

        if (heading != last_heading)
            lines.append(margin).append(heading).append("\n");
        lines.append(margin).append("    ").append(step.command).append("\n");
        last_heading = heading;
    }
    return finding.note.empty() ? lines : lines + margin + printable(finding.note) + '\n';
}

} // namespace

void Report::turn_faults_into_warnings()
{
    for (Finding &finding : findings_)
        finding.state = std::min(finding.state, State::warning);
}

bool Report::has_passed(std::string_view id) const
{
    return std::ranges::any_of(
        findings_, [id](const Finding &each) { return each.state == State::ok && each.id == id; });
}

bool Report::has_fault() const
{
    return std::ranges::count(findings_, State::fault, &Finding::state) != 0;
}

int Report::print(bool as_json) const
{
    std::string output;

    if (as_json) {
        output = text(R"({"ok": %s, "findings": )", has_fault() ? "false" : "true") +
                 json_array(findings_, finding_as_json) + "}\n";
    } else {
        for (const Finding &finding : findings_)
            output += finding_as_text(finding);
    }
    show(output);
    return has_fault() ? 1 : 0;
}

int show(const std::string &output)
{
    require(std::fputs(output.c_str(), stdout) >= 0 && std::fflush(stdout) == 0, EIO,
            "cannot write to standard output");
    return 0;
}

std::string quote(std::string_view word)
{
    constexpr std::string_view plain =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    const auto escape = [](unsigned char byte) -> std::string {
        // A substitution would lose a newline.
        if (byte == '\n')
            return "\n";
        return byte == '\'' ? R"('\'')" : text(R"x('"$(printf '\%03o')"')x", byte);
    };

    if (!word.empty() && word.find_first_not_of(plain) == std::string_view::npos)
        return std::string(word);
    return '\'' + escaped(word, "'", escape) + '\'';
}

} // namespace zwarp::tools::doctor
