/* The cache's directories and its recovery. A short text file mocks the TensorRT engine. */
#include "engine_cache.h"

#include <ftw.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static char root[] = "engine-cache-XXXXXX", directory[PATH_MAX], engine_path[2 * PATH_MAX];
static int build_count;

static void write_engine(const char *content) {
    FILE *file = fopen(engine_path, "w");
    CHECK(file && fputs(content, file) >= 0 && !fclose(file));
}

/* Like ONNX Runtime, loads any engine file that exists, and otherwise builds one. */
static asd_edge_code load_or_build(void *should_crash) {
    char content[8] = "";
    FILE *file = fopen(engine_path, "r");
    if (file) {
        CHECK(fgets(content, sizeof content, file) && !fclose(file));
        CHECK(strcmp(content, "partial")); /* ONNX Runtime may crash on a partial engine. */
        return strcmp(content, "valid") ? ASD_EDGE_ERROR_ENGINE : ASD_EDGE_OK;
    }
    build_count++;
    write_engine("partial");
    if (should_crash) raise(SIGKILL);
    usleep(100000);
    write_engine("valid");
    return ASD_EDGE_OK;
}

static void select_cache_directory(uint8_t weight, const char *build_config) {
    static asd_model model;
    model.graph = &weight;
    model.graph_size = 1;
    CHECK(!asd_get_cache_directory(NULL, &model, build_config, directory));
    snprintf(engine_path, sizeof engine_path, "%s/model.engine", directory);
}

static int count_builds_on_start(void) {
    build_count = 0;
    CHECK(!asd_build_with_cache(directory, load_or_build, NULL) && asd_cache_has_engine(directory));
    return build_count;
}

static void test_engine_is_built_once_per_graph_and_config(void) {
    select_cache_directory(1, "Orin");
    CHECK(!asd_cache_has_engine(directory) && count_builds_on_start() == 1 &&
          count_builds_on_start() == 0);
    select_cache_directory(2, "Orin");
    CHECK(count_builds_on_start() == 1);
    select_cache_directory(1, "Thor");
    CHECK(count_builds_on_start() == 1);
    select_cache_directory(1, "Orin");
    CHECK(count_builds_on_start() == 0);
}

static void test_corrupt_or_partial_engine_is_rebuilt(void) {
    write_engine("corrupt");
    CHECK(count_builds_on_start() == 1);

    write_engine("corrupt");
    int status;
    if (!fork()) _exit((int)asd_build_with_cache(directory, load_or_build, &status));
    CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    CHECK(count_builds_on_start() == 1 && count_builds_on_start() == 0);
}

static void test_concurrent_processes_build_once(void) {
    select_cache_directory(3, "Orin");
    if (!fork()) _exit(count_builds_on_start());
    int status, parent_build_count = count_builds_on_start();
    CHECK(wait(&status) > 0 && WIFEXITED(status) && parent_build_count + WEXITSTATUS(status) == 1);
}

static void test_error_names_an_uncreatable_directory(void) {
    CHECK_FAILS(asd_build_with_cache("/dev/null/cache", load_or_build, NULL), ASD_EDGE_ERROR_ENGINE,
                "/dev/null/cache");
}

static int remove_entry(const char *path, const struct stat *status, int type,
                        struct FTW *position) {
    (void)status, (void)type, (void)position;
    return remove(path);
}

int main(void) {
    CHECK(mkdtemp(root) && !unsetenv("ASD_EDGE_CACHE") && !setenv("XDG_CACHE_HOME", root, 1));
    test_engine_is_built_once_per_graph_and_config();
    CHECK(strstr(directory, root) == directory);
    test_corrupt_or_partial_engine_is_rebuilt();
    test_concurrent_processes_build_once();
    test_error_names_an_uncreatable_directory();
    CHECK(!nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}
