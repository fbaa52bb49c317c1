/* The command `stepmark`, which checks, converts and compares graph files, and lists devices. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepmark/stepmark.h>
#include <string.h>
#include <sys/stat.h>

/* As diff has them. */
enum { EXIT_DIFFERENT = 1, EXIT_TROUBLE = 2 };

static const char help[] =
    "usage: stepmark COMMAND [OPTION...] [FILE...]\n"
    "\n"
    "Works on graph files, as sm_graph_to_text writes them.\n"
    "A FILE of - is standard input.\n"
    "\n"
    "  hash FILE        verify the graph and print its hash\n"
    "  show FILE        print it in the standard form, with its hash\n"
    "  dot FILE         print a drawing for Graphviz, with a box for each name scope\n"
    "    --by-kernel      with a box for each kernel that it compiles to\n"
    "    --device NAME    the device to compile for (default: cpu)\n"
    "  stablehlo FILE   print it as a StableHLO module\n"
    "  diff A B         print the first real difference between two graphs\n"
    "  devices          list the devices that can be opened\n"
    "\n"
    "  -h, --help       print this help\n"
    "  --version        print the library's version\n"
    "\n"
    "The exit status is 0, or 1 if diff finds a difference, or 2 after an error.\n";

typedef struct {
    sm_graph *graphs[2];
    bool by_kernel;
    const char *device;
} request;

__attribute__((format(printf, 1, 2))) static int complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("stepmark: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    return EXIT_TROUBLE;
}

/* The library's message, without the name of the function that gave it. */
static const char *reason(void) {
    const char *message = sm_error_message(), *rest = strstr(message, ": ");
    return rest ? rest + 2 : message;
}

/* Reads to the end, or far enough to know that this is no graph text, so that an endless stream is
 * refused too. False, with errno set, after a failure. The caller frees `*text` either way. */
static bool read_text(FILE *stream, char **text, size_t *bytes) {
    enum { CHUNK_BYTES = 1 << 16 };
    struct stat status;
    bool is_too_long =
        fstat(fileno(stream), &status) == 0 && status.st_size > SM_MAX_GRAPH_TEXT_BYTES;
    for (size_t capacity = 0; !is_too_long; is_too_long = *bytes > SM_MAX_GRAPH_TEXT_BYTES) {
        if (*bytes == capacity) {
            capacity = 2 * capacity + CHUNK_BYTES;
            char *larger = realloc(*text, capacity);
            if (!larger)
                return false;
            *text = larger;
        }
        char *chunk = *text + *bytes;
        size_t count = fread(chunk, 1, CHUNK_BYTES, stream);
        *bytes += count;
        if (count < CHUNK_BYTES || memchr(chunk, '\0', count))
            return !ferror(stream);
    }
    errno = EFBIG;
    return false;
}

static int load(const char *path, sm_graph **graph) {
    bool is_standard = strcmp(path, "-") == 0;
    const char *name = is_standard ? "standard input" : path;
    FILE *stream = is_standard ? stdin : fopen(path, "rb");
    char *text = NULL;
    size_t bytes = 0;
    int status = EXIT_SUCCESS;
    if (!stream || !read_text(stream, &text, &bytes))
        status = errno == EFBIG ? complain("%s: the text is over the limit of %d bytes", name,
                                           SM_MAX_GRAPH_TEXT_BYTES)
                                : complain("%s: %s", name, strerror(errno));
    else if (sm_graph_from_text(text, bytes, graph) != SM_OK)
        status = complain("%s: %s", name, reason());
    if (stream && !is_standard)
        fclose(stream);
    free(text);
    return status;
}

static int print_text(sm_status status, char **text) {
    if (status != SM_OK)
        return complain("%s", reason());
    fputs(*text, stdout);
    sm_text_free(*text);
    return EXIT_SUCCESS;
}

static int run_hash(const request *given) {
    sm_hash hash = sm_graph_hash(given->graphs[0]);
    printf("%016" PRIx64 "%016" PRIx64 "\n", hash.high, hash.low);
    return EXIT_SUCCESS;
}

static int run_show(const request *given) {
    char *text;
    return print_text(sm_graph_to_text(given->graphs[0], &text), &text);
}

static sm_status draw_kernels(const request *given, char **text) {
    sm_device *device = NULL;
    sm_graph *compiled = NULL;
    sm_status status = sm_device_open(given->device ? given->device : "cpu", &device);
    if (status == SM_OK)
        status = sm_compile(device, given->graphs[0]);
    if (status == SM_OK)
        status = sm_synced_graph(device, sm_graph_hash(given->graphs[0]), &compiled);
    if (status == SM_OK)
        status = sm_graph_to_dot(compiled, SM_GROUP_BY_KERNEL, text);
    sm_graph_release(compiled);
    sm_device_close(device);
    return status;
}

static int run_dot(const request *given) {
    char *text;
    return print_text(given->by_kernel
                          ? draw_kernels(given, &text)
                          : sm_graph_to_dot(given->graphs[0], SM_GROUP_BY_SCOPE, &text),
                      &text);
}

static int run_stablehlo(const request *given) {
    char *text;
    return print_text(sm_graph_to_stablehlo(given->graphs[0], &text), &text);
}

static int run_diff(const request *given) {
    char *text;
    if (sm_graph_diff(given->graphs[0], given->graphs[1], &text) != SM_OK)
        return complain("%s", reason());
    if (!text)
        return EXIT_SUCCESS;
    puts(text);
    sm_text_free(text);
    return EXIT_DIFFERENT;
}

static int run_devices(const request *given) {
    (void)given;
    size_t capacity = sm_available_devices(NULL, 0);
    sm_device_info *devices = calloc(capacity + 1, sizeof *devices);
    if (!devices)
        return complain("%s", strerror(errno));
    size_t count = sm_available_devices(devices, capacity);
    for (size_t i = 0; i < count && i < capacity; i++)
        printf("%-10s %s\n", devices[i].name, devices[i].description);
    free(devices);
    return EXIT_SUCCESS;
}

typedef struct {
    const char *name;
    int file_count;
    int (*run)(const request *given);
} command;

static const command *find_command(const char *name) {
    static const command commands[] = {
        {"hash", 1, run_hash},           {"show", 1, run_show}, {"dot", 1, run_dot},
        {"stablehlo", 1, run_stablehlo}, {"diff", 2, run_diff}, {"devices", 0, run_devices},
    };
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

static int run_command(request *given, const char *name, int file_count, char **files) {
    const command *chosen = find_command(name);
    if (!chosen)
        return complain("there is no command '%s'; see stepmark --help", name);
    if (file_count != chosen->file_count)
        return complain("%s takes %d file%s, and got %d", name, chosen->file_count,
                        chosen->file_count == 1 ? "" : "s", file_count);
    if ((given->by_kernel && chosen->run != run_dot) || (given->device && !given->by_kernel))
        return complain("--by-kernel goes with dot, and --device with --by-kernel");
    if (file_count == 2 && strcmp(files[0], "-") == 0 && strcmp(files[1], "-") == 0)
        return complain("only one of the files can be standard input");
    int status = EXIT_SUCCESS;
    for (int i = 0; i < file_count && status == EXIT_SUCCESS; i++)
        status = load(files[i], &given->graphs[i]);
    if (status == EXIT_SUCCESS)
        status = chosen->run(given);
    sm_graph_release(given->graphs[0]);
    sm_graph_release(given->graphs[1]);
    return status;
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        {"by-kernel", no_argument, NULL, 'k'},
        {"device", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    request given = {0};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'k': given.by_kernel = true; break;
        case 'd': given.device = optarg; break;
        case 'h': fputs(help, stdout); return EXIT_SUCCESS;
        case 'v': printf("stepmark %s\n", sm_version()); return EXIT_SUCCESS;
        default: return complain("see stepmark --help");
        }
    }
    if (optind >= argc) {
        fputs(help, stderr);
        return EXIT_TROUBLE;
    }
    return run_command(&given, argv[optind], argc - optind - 1, argv + optind + 1);
}

int main(int argc, char **argv) {
    int status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return complain("standard output: %s", strerror(errno));
    return status;
}
