/* The CPU quota of the process's control group. */
#include "runtime/quota.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base.h"

/* Reads up to `count` numbers from a one-line file. A missing file or "max" leaves zeros. */
static void read_numbers(const char *folder, const char *name, int64_t *numbers, int count) {
    char path[PATH_MAX], line[64];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *at = fgets(line, sizeof line, file);
    for (int i = 0; at && i < count; i++)
        numbers[i] = strtoll(at, &at, 10);
    (void)fclose(file);
}

static int64_t folder_quota(const char *folder) {
    int64_t time[2] = {0}; /* allowed, in each period */
    read_numbers(folder, "cpu.max", time, 2);
    read_numbers(folder, "cpu.cfs_quota_us", &time[0], 1);
    read_numbers(folder, "cpu.cfs_period_us", &time[1], 1);
    return time[0] > 0 && time[1] > 0 ? div_up(time[0], time[1]) : INT_MAX;
}

/* Walking up also serves a container that mounts its own group as the root, where the folders that
 * `group` names do not exist. */
static int64_t group_quota(const char *mount, const char *controller, const char *group) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s%s/", mount, controller, group) >= (int)sizeof folder)
        return INT_MAX;
    char *below_root = folder + strlen(mount) + strlen(controller);
    int64_t quota = INT_MAX;
    for (char *end; (end = strrchr(below_root, '/'));) {
        *end = '\0';
        quota = min64(quota, folder_quota(folder));
    }
    return quota;
}

int mla_cpu_quota(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT_MAX;
    int64_t quota = INT_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* id:controller,controller:group */
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        group[strcspn(group, "\n")] = '\0';
        if (!*controllers)
            quota = min64(quota, group_quota(mount, "", group));
        for (const char *name; (name = strsep(&controllers, ","));)
            if (strcmp(name, "cpu") == 0)
                quota = min64(quota, group_quota(mount, "/cpu", group));
    }
    (void)fclose(file);
    return (int)quota;
}
