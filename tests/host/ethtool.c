/* A stand-in for the kernel's ethtool ioctl, to be preloaded. An interface is a file in
 * $STANDIN_ETHTOOL: all its counters' names, 32 bytes each, then their 64-bit values. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned long request, void *argument) {
    if (request != SIOCETHTOOL) return syscall(SYS_ioctl, descriptor, request, argument);
    struct ifreq *asked = argument;
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_ETHTOOL"), asked->ifr_name);
    int file = open(path, O_RDONLY), error = 0;
    if (file < 0) return errno = ENODEV, -1;
    __u32 count = lseek(file, 0, SEEK_END) / (ETH_GSTRING_LEN + 8);
    struct ethtool_sset_info *info = (void *)asked->ifr_data;
    struct ethtool_gstrings *names = (void *)asked->ifr_data;
    struct ethtool_stats *values = (void *)asked->ifr_data;
    if (info->cmd == ETHTOOL_GSSET_INFO && info->sset_mask == 1 << ETH_SS_STATS) {
        info->data[0] = count;
    } else if (names->cmd == ETHTOOL_GSTRINGS && names->string_set == ETH_SS_STATS) {
        names->len = count;
        if (pread(file, names->data, count * ETH_GSTRING_LEN, 0) < 0) error = EIO;
    } else if (values->cmd == ETHTOOL_GSTATS) {
        values->n_stats = count;
        if (pread(file, values->data, count * 8, count * ETH_GSTRING_LEN) < 0) error = EIO;
    } else {
        error = EOPNOTSUPP;
    }
    close(file);
    return error ? (errno = error, -1) : 0;
}
