/* The CPU quota of the process's control group. */
#ifndef MLA_QUOTA_H
#define MLA_QUOTA_H

/* The tightest quota on the process's group and its ancestors, in CPUs rounded up, or INT_MAX.
 * `membership` is normally /proc/self/cgroup and `mount` /sys/fs/cgroup. Reads versions 1 and 2. */
int mla_cpu_quota(const char *membership, const char *mount);

#endif
