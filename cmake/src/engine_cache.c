#include "engine_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime.h"

#define COMPLETION_MARKER "complete"

static asd_edge_code fail_unusable_cache(const char *directory, const char *reason) {
    return asd_fail(ASD_EDGE_ERROR_ENGINE,
                    "the engine cache is unusable (%s: %s); set ASD_EDGE_CACHE", directory, reason);
}

/* 64-bit FNV-1a. If two graphs collide, the probe check rejects the wrong engine. */
static uint64_t update_hash(uint64_t state, const void *data, size_t size) {
    for (const uint8_t *byte = data; size--; byte++) state = (state ^ *byte) * 0x100000001B3;
    return state;
}

asd_edge_code asd_get_cache_directory(const char *root, const asd_model *model,
                                      const char *build_config, char directory[PATH_MAX]) {
    static const char *const ROOT_VARIABLES[][2] = {
        {"ASD_EDGE_CACHE", ""}, {"XDG_CACHE_HOME", "/asd-edge"}, {"HOME", "/.cache/asd-edge"}};
    const char *suffix = "";
    if (root && !*root) root = NULL;
    for (size_t i = 0; !root && i < ARRAY_LENGTH(ROOT_VARIABLES); i++) {
        root = asd_get_environment_variable(ROOT_VARIABLES[i][0]);
        suffix = ROOT_VARIABLES[i][1];
    }
    if (!root) return fail_unusable_cache("HOME", "not set");
    uint64_t key = update_hash(0xCBF29CE484222325, model->graph, model->graph_size);
    key = update_hash(key, build_config, strlen(build_config));
    int length = snprintf(directory, PATH_MAX, "%s%s/c-%016" PRIx64, root, suffix, key);
    return length < PATH_MAX ? ASD_EDGE_OK
                             : fail_unusable_cache("its path", strerror(ENAMETOOLONG));
}

static DIR *open_or_create_directory(const char *directory) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(directory + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - directory), directory);
        mkdir(parent, 0777); /* Only the last mkdir's error is reported. */
    }
    return mkdir(directory, 0777) && errno != EEXIST ? NULL : opendir(directory);
}

static bool remove_file(int directory, const char *name) {
    return !unlinkat(directory, name, 0) || errno == ENOENT;
}

static bool sync_file(int directory, const char *name) {
    int file = openat(directory, name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    bool is_synced = !fsync(file);
    return !close(file) && is_synced;
}

static bool for_each_file(DIR *directory, bool (*visit_file)(int, const char *)) {
    rewinddir(directory);
    for (struct dirent *file; (file = readdir(directory));) {
        bool is_self_or_parent = !strcmp(file->d_name, ".") || !strcmp(file->d_name, "..");
        if (!is_self_or_parent && !visit_file(dirfd(directory), file->d_name)) return false;
    }
    return true;
}

static bool mark_complete(DIR *directory) {
    /* Sync first, so that a power failure cannot leave the marker beside an incomplete engine. */
    if (!for_each_file(directory, sync_file)) return false;
    int marker = openat(dirfd(directory), COMPLETION_MARKER, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return marker >= 0 && !close(marker);
}

static asd_edge_code build_under_lock(DIR *directory, const char *path,
                                      asd_edge_code (*build)(void *), void *context) {
    /* Locking the directory needs no lock file, so a complete cache may be read-only. */
    while (flock(dirfd(directory), LOCK_EX)) {
        if (errno != EINTR) return fail_unusable_cache(path, strerror(errno));
    }
    if (!faccessat(dirfd(directory), COMPLETION_MARKER, F_OK, 0) && !build(context)) {
        return ASD_EDGE_OK;
    }
    if (!remove_file(dirfd(directory), COMPLETION_MARKER) ||
        !for_each_file(directory, remove_file)) {
        return fail_unusable_cache(path, strerror(errno));
    }
    TRY(build(context));
    return mark_complete(directory) ? ASD_EDGE_OK : fail_unusable_cache(path, strerror(errno));
}

asd_edge_code asd_build_with_cache(const char *path, asd_edge_code (*build)(void *),
                                   void *context) {
    DIR *directory = open_or_create_directory(path);
    if (!directory) return fail_unusable_cache(path, strerror(errno));
    asd_edge_code code = build_under_lock(directory, path, build, context);
    closedir(directory);
    return code;
}

static bool is_not_engine_file(int directory, const char *name) {
    (void)directory;
    return fnmatch("*.engine", name, 0) != 0;
}

bool asd_cache_has_engine(const char *path) {
    DIR *directory = opendir(path);
    if (!directory) return false;
    bool has_engine = !for_each_file(directory, is_not_engine_file);
    closedir(directory);
    return has_engine;
}
