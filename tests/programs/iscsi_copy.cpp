// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Writes its input to the start of a disk through libiscsi, then reads as much back to its output.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <vector>

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

namespace {

constexpr size_t block = 512;

void check(iscsi_context *iscsi, bool good, const char *operation)
{
    if (good)
        return;
    std::fprintf(stderr, "%s: %s\n", operation, iscsi_get_error(iscsi));
    std::exit(EXIT_FAILURE);
}

void finish(iscsi_context *iscsi, scsi_task *task, const char *operation)
{
    check(iscsi, task != nullptr && task->status == SCSI_STATUS_GOOD, operation);
    scsi_free_scsi_task(task);
}

// In pieces from one block, which goes with its command, to what the target has to fetch.
void for_each_piece(std::vector<unsigned char> &data, auto action)
{
    for (size_t at = 0, blocks = 1; at < data.size(); blocks = blocks % 511 * 2) {
        scsi_iovec piece{&data[at], std::min(blocks * block, data.size() - at)};

        action(at / block, piece);
        at += piece.iov_len;
    }
}

} // namespace

int main(int argc, char **argv)
{
    if (argc != 2) {
        std::fputs("usage: iscsi_copy URL <BLOCKS >BLOCKS\n", stderr);
        return EXIT_FAILURE;
    }

    // These come first: libiscsi 1.19 takes its iSER state from malloc, and expects zeros.
    iscsi_context *iscsi = iscsi_create_context("iqn.2026-01.org.example:client");
    iscsi_url *url = iscsi_parse_full_url(iscsi, argv[1]);
    std::vector<unsigned char> written(std::istreambuf_iterator<char>(std::cin), {});
    std::vector<unsigned char> read(written.size());

    check(iscsi, url != nullptr, "the URL");
    iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
    iscsi_set_noautoreconnect(iscsi, 1);
    check(iscsi, iscsi_full_connect_sync(iscsi, url->portal, url->lun) == 0, "logging in");
    for_each_piece(written, [&](size_t first, scsi_iovec piece) {
        finish(iscsi,
               iscsi_write16_iov_sync(iscsi, url->lun, first, nullptr, piece.iov_len, block, 0, 0, 0, 0, 0,
                                      &piece, 1),
               "writing");
    });
    for_each_piece(read, [&](size_t first, scsi_iovec piece) {
        finish(iscsi,
               iscsi_read16_iov_sync(iscsi, url->lun, first, piece.iov_len, block, 0, 0, 0, 0, 0, &piece, 1),
               "reading");
    });
    check(iscsi, iscsi_logout_sync(iscsi) == 0, "logging out");
    iscsi_destroy_url(url);
    iscsi_destroy_context(iscsi);
    return std::fwrite(read.data(), 1, read.size(), stdout) == read.size() ? EXIT_SUCCESS : EXIT_FAILURE;
}
