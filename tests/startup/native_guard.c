// guard.py for compiled code, such as Ray's and onnxruntime's. LD_PRELOAD puts it in a process.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static int is_local(const char *host) {
    char own[256] = "";
    gethostname(own, sizeof own - 1);
    if (starts_with(host, "::ffff:")) host += strlen("::ffff:");
    const char *names[] = {"", "localhost", "0.0.0.0", "::", "::1", own};
    for (int i = 0; i < 6; i++)
        if (!strcmp(host, names[i])) return 1;
    return starts_with(host, "127.");
}

// Every host goes in the log, so that a test can see that the guard is at work.
static int allows(const char *host) {
    FILE *log = fopen(getenv("NATIVE_GUARD_LOG"), "a");
    if (log) {
        fprintf(log, "%s %s from %s\n", is_local(host) ? "local" : "blocked", host, program_invocation_short_name);
        fclose(log);
    }
    return is_local(host);
}

int connect(int socket, const struct sockaddr *address, socklen_t length) {
    char host[NI_MAXHOST];
    int is_ip = address->sa_family == AF_INET || address->sa_family == AF_INET6;
    if (is_ip && !getnameinfo(address, length, host, sizeof host, NULL, 0, NI_NUMERICHOST) && !allows(host)) {
        errno = ECONNREFUSED;
        return -1;
    }
    return ((__typeof__(connect) *)dlsym(RTLD_NEXT, "connect"))(socket, address, length);
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    if (host && !allows(host)) return EAI_NONAME;
    return ((__typeof__(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo"))(host, service, hints, found);
}
