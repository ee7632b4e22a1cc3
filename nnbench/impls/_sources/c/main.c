// The program around a C or C++ kernel. It needs only a POSIX libc, and compiles in both languages.
// link.py and program.py are the other end, and have the same constants. Numbers are little-endian.
//
// It is two processes. The runner reads requests from the standard input and calls the kernel. The supervisor alone
// writes the standard output, in frames: the runner's replies, what the kernel prints, and how the runner ended.
// So whatever the kernel does is reported, and a stream that just stops is a lost link.

#undef _GNU_SOURCE
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif
void nnbench_run(void *const *buffers);
// These sanitizers would go on after a report, and the test would pass.
__attribute__((visibility("default"))) const char *__ubsan_default_options(void) { return "halt_on_error=1"; }
__attribute__((visibility("default"))) const char *__tsan_default_options(void) { return "halt_on_error=1"; }
#ifdef __cplusplus
}
#endif

enum { ALLOCATE, PLACE_AT_START, PLACE_AT_END, RECEIVE, SEND, CHECK_SLACK, RUN, EVICT_CACHES, RESTART };
enum { REPLY = 'R', TEXT = 'T', HEARTBEAT = 'H', ENDING = 'E' };
enum { NO_STRAY, STRAY_READ, STRAY_WRITE };
enum { REPORT, NEW_RUNNER, LEAVE };
enum { HEADER_BYTES = 4, FRAME_BYTES = 60000, HEARTBEAT_MS = 250, ZONE_BYTES = 1 << 20, CACHE_LINE = 64 };
static const char GREETING[] = "\0nnbench";

struct request {
    int64_t operation;
    int64_t buffer;
    int64_t count;  // of bytes or calls
    int64_t gap;  // bytes between a buffer and the zone beside it
    int64_t poison;
};

struct ending {
    int64_t exit_code;  // a signal's number is negative
    int64_t out_of_memory;
    int64_t misaligned;  // the fault is of the kind that a misaligned access gives
    int64_t stray;
    int64_t buffer;
    int64_t offset;  // of the stray access, in bytes from the buffer's start
};

// Both processes see this.
static volatile struct shared {
    struct ending ending;
    int working;  // the runner has a request to serve, and waits for no input
    int received;  // a count of its reads
    int next;  // what the supervisor does once the runner has ended
} *shared;

// A buffer lies somewhere in its pages, between two zones that cannot be accessed. The rest of the pages is slack.
static struct buffer {
    char *pages;
    char *pages_end;
    char *data;
    size_t bytes;
    char poison;  // in the slack
} *buffers;
static void **addresses;
static int buffer_count;

static int requests;  // descriptors of the runner
static int replies;
static size_t page_bytes;
static struct sigaction earlier_actions[2];  // for SIGSEGV and SIGBUS

static int write_all(int descriptor, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, count - done);
        if (written < 0 && errno != EINTR) return 0;
        if (written > 0) done += written;
    }
    return 1;
}

// The runner.

static void receive(void *bytes, size_t count) {
    shared->working = 0;
    for (size_t done = 0; done < count;) {
        ssize_t got = read(requests, (char *)bytes + done, count - done);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) {  // the checker has finished, or the link is lost
            shared->next = LEAVE;
            exit(0);  // with the handlers that write profiles and coverage
        }
        done += got;
        shared->received = shared->received + 1;
    }
    shared->working = 1;
}

static void require_memory(int is_granted) {
    if (is_granted) return;
    shared->ending.out_of_memory = 1;
    _exit(1);
}

static void note_stray(int stray, const struct buffer *buffer, const char *address) {
    if (stray <= shared->ending.stray) return;  // the first write counts, or else the first read
    shared->ending.stray = stray;
    shared->ending.buffer = buffer - buffers;
    shared->ending.offset = address - buffer->data;
}

// No portable field tells a read from a write. So the page is made readable, and what faults again is a write.
static void on_fault(int number, siginfo_t *fault, void *context) {
    static __thread char *last_address;
    char *address = (char *)fault->si_addr;
    for (struct buffer *buffer = buffers; buffer < buffers + buffer_count; buffer++) {
        if (address < buffer->pages - ZONE_BYTES || address >= buffer->pages_end + ZONE_BYTES) continue;
        if (address >= buffer->pages && address < buffer->pages_end) break;  // such as a misaligned access
        note_stray(address == last_address ? STRAY_WRITE : STRAY_READ, buffer, address);
        if (address == last_address) _exit(1);
        last_address = address;
        if (mprotect(address - (uintptr_t)address % page_bytes, page_bytes, PROT_READ)) _exit(1);
        return;
    }
    // It is no stray access. The instruction faults again, and a sanitizer or the system deals with it.
    shared->ending.misaligned = number == SIGBUS && fault->si_code == BUS_ADRALN;
#if defined SI_KERNEL && defined __SSE__
    if (fault->si_code == SI_KERNEL) shared->ending.misaligned = 1;  // a general protection fault
#endif
    sigaction(number, &earlier_actions[number == SIGBUS], NULL);
    if (fault->si_code <= 0) raise(number);  // it was sent, and no instruction faulted
}

static void catch_faults(void) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_actions[0]);
    sigaction(SIGBUS, &action, &earlier_actions[1]);
}

static void allocate(size_t bytes, size_t widest_gap) {
    size_t span = (bytes + widest_gap + page_bytes - 1) / page_bytes * page_bytes;
    char *zone = (char *)mmap(NULL, span + 2 * ZONE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require_memory(zone != MAP_FAILED);
    char *pages = zone + ZONE_BYTES;
    require_memory(mprotect(pages, span, PROT_READ | PROT_WRITE) == 0);
#ifdef MADV_HUGEPAGE
    madvise(pages, span, MADV_HUGEPAGE);  // as NumPy does for the tensors of the other implementations
#endif
    memset(pages, 0xff, span);
    buffers = (struct buffer *)realloc(buffers, (buffer_count + 1) * sizeof *buffers);
    addresses = (void **)realloc(addresses, (buffer_count + 1) * sizeof *addresses);
    require_memory(buffers && addresses);
    struct buffer fresh = {pages, pages + span, pages, bytes, (char)0xff};
    buffers[buffer_count++] = fresh;
}

static void check_slack(const struct buffer *buffer) {
    for (const char *byte = buffer->data + buffer->bytes; byte < buffer->pages_end; byte++)
        if (*byte != buffer->poison) note_stray(STRAY_WRITE, buffer, byte);
    for (const char *byte = buffer->data - 1; byte >= buffer->pages; byte--)
        if (*byte != buffer->poison) note_stray(STRAY_WRITE, buffer, byte);
    if (shared->ending.stray) _exit(1);
}

static void place(struct buffer *buffer, char *data, char poison) {
    check_slack(buffer);
    memmove(data, buffer->data, buffer->bytes);
    memset(buffer->pages, poison, data - buffer->pages);
    memset(data + buffer->bytes, poison, buffer->pages_end - (data + buffer->bytes));
    buffer->data = data;
    buffer->poison = poison;
    addresses[buffer - buffers] = data;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

static void run(int64_t calls) {
    void (*volatile kernel)(void *const *) = nnbench_run;  // so that -flto cannot merge the calls
    int64_t start = nanoseconds();
    for (int64_t call = 0; call < calls; call++) kernel(addresses);
    int64_t elapsed = nanoseconds() - start;
    if (shared->ending.stray) _exit(1);
    write_all(replies, &elapsed, sizeof elapsed);
}

static void evict_caches(size_t bytes) {
    static volatile char *ballast;
    if (!ballast) {
        ballast = (volatile char *)malloc(bytes);
        require_memory(ballast != NULL);
        memset((void *)ballast, 1, bytes);
    }
    char sum = 0;
    for (size_t at = 0; at < bytes; at += CACHE_LINE) sum += ballast[at];
    ballast[0] = sum;
}

int main(void) {
    catch_faults();
    for (;;) {
        struct request request;
        receive(&request, sizeof request);
        struct buffer *buffer = request.buffer < buffer_count ? &buffers[request.buffer] : NULL;
        switch (request.operation) {
        case ALLOCATE:
            require_memory(request.count < (int64_t)(SIZE_MAX / 4));
            allocate(request.count, request.gap);
            break;
        case PLACE_AT_START: place(buffer, buffer->pages + request.gap, request.poison); break;
        case PLACE_AT_END: place(buffer, buffer->pages_end - request.gap - buffer->bytes, request.poison); break;
        case RECEIVE: receive(buffer->data, buffer->bytes); break;
        case SEND: write_all(replies, buffer->data, buffer->bytes); break;
        case CHECK_SLACK: check_slack(buffer); break;
        case RUN: run(request.count); break;
        case EVICT_CACHES: evict_caches(request.count); break;
        case RESTART: shared->next = NEW_RUNNER; _exit(0);
        }
    }
}

// The supervisor.

static pid_t runner;
static char frame[HEADER_BYTES + FRAME_BYTES];

static void send_frame(char tag, size_t count) {
    frame[0] = tag;
    frame[1] = '\n';  // a terminal on the way would change this byte, and so give itself away
    frame[2] = count & 0xff;
    frame[3] = count >> 8;
    if (write_all(STDOUT_FILENO, frame, HEADER_BYTES + count)) return;
    if (runner) kill(runner, SIGKILL);  // nobody listens, and a hung kernel must not stay on a board
    _exit(1);
}

// Sends on what a pipe holds, and tells whether that was anything. At the pipe's end, it is closed.
static int forward(struct pollfd *pipe_end, char tag) {
    if (pipe_end->fd < 0 || poll(pipe_end, 1, 0) <= 0) return 0;
    ssize_t count = read(pipe_end->fd, frame + HEADER_BYTES, FRAME_BYTES);
    if (count > 0) {
        send_frame(tag, count);
        return 1;
    }
    close(pipe_end->fd);
    pipe_end->fd = -1;
    return 0;
}

// Returns when the runner has ended.
static void supervise(int reply_pipe, int text_pipe) {
    struct pollfd pipes[] = {{reply_pipe, POLLIN, 0}, {text_pipe, POLLIN, 0}};
    int received = shared->received;
    while (pipes[0].fd >= 0) {
        if (poll(pipes, 2, HEARTBEAT_MS) == 0 && (shared->working || shared->received != received)) {
            received = shared->received;
            send_frame(HEARTBEAT, 0);
        }
        while (forward(&pipes[1], TEXT)) continue;
        forward(&pipes[0], REPLY);
    }
    int status = 0;
    waitpid(runner, &status, 0);
    runner = 0;
    shared->ending.exit_code = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    while (forward(&pipes[1], TEXT)) continue;
    close(pipes[1].fd);
}

// Keeps the requests and the replies away from the standard streams, which are the kernel's.
static void become_runner(int reply_pipe[2], int text_pipe[2]) {
    close(reply_pipe[0]);
    close(text_pipe[0]);
    replies = reply_pipe[1];
    requests = dup(STDIN_FILENO);
    fcntl(replies, F_SETFD, FD_CLOEXEC);
    fcntl(requests, F_SETFD, FD_CLOEXEC);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(text_pipe[1], STDOUT_FILENO);
    dup2(text_pipe[1], STDERR_FILENO);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
}

// It runs before the kernel's own constructors, since they may print or crash too. Only a runner returns from it.
__attribute__((constructor(101))) static void start(void) {
    struct rlimit no_core_file = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);  // or a launcher that ignores it would cost us the runner's exit code
    page_bytes = sysconf(_SC_PAGESIZE);
    shared = (struct shared *)mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) _exit(1);
    write_all(STDOUT_FILENO, GREETING, sizeof GREETING);
    do {
        int reply_pipe[2];
        int text_pipe[2];
        if (pipe(reply_pipe) || pipe(text_pipe)) _exit(1);
        shared->next = REPORT;
        shared->working = 1;
        runner = fork();
        if (runner < 0) _exit(1);
        if (runner == 0) {
            become_runner(reply_pipe, text_pipe);
            return;
        }
        close(reply_pipe[1]);
        close(text_pipe[1]);
        supervise(reply_pipe[0], text_pipe[0]);
    } while (shared->next == NEW_RUNNER);
    if (shared->next == REPORT) {
        memcpy(frame + HEADER_BYTES, (const void *)&shared->ending, sizeof(struct ending));
        send_frame(ENDING, sizeof(struct ending));
    }
    _exit(0);
}
