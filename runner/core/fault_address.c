/* Notes the address of a memory fault for the parent process, then lets the fault take its course.
 * It is C because the faulting thread may be unable to take Python's lock. */
#include <signal.h>
#include <stdint.h>

static volatile uint64_t *slot;
static struct sigaction before_segv, before_bus;

static void note(int number, siginfo_t *info, void *context) {
    (void)context;
    if (info->si_code > 0) /* a real fault, which happens again on return */
        *slot = (uintptr_t)info->si_addr;
    sigaction(number, number == SIGSEGV ? &before_segv : &before_bus, 0);
    if (info->si_code <= 0)
        raise(number);
}

void watch_faults(uint64_t *where) {
    struct sigaction action = {0};
    action.sa_sigaction = note;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    slot = where;
    sigaction(SIGSEGV, &action, &before_segv);
    sigaction(SIGBUS, &action, &before_bus);
}
