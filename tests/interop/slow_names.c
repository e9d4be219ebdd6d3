/* Preloaded into a server, this makes every name slow and then unknown. It asks no resolver. */
#include <netdb.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    sleep(600);
    return EAI_AGAIN;
}
