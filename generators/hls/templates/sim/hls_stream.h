// A stand-in for Vitis's hls::stream that is bounded and counts cycles. Keep it off Vitis's include path.
//
// Each process of the dataflow region is a coroutine with its own clock. A pass of a loop happens in the first cycle
// in which its words have arrived and its outputs have room. The places that it frees can be used in the next cycle,
// and the words that it writes after the latency that the cycle model assumes.
#ifndef SIM_HLS_STREAM_H
#define SIM_HLS_STREAM_H

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace sim {

struct Fifo {
    std::string name;
    long long written = 0, read = 0;
    std::vector<long long> usable_from;  // For each place, the first cycle for its next write or read.
};

struct Process {
    std::function<void()> loop;
    long long cycles, latency, now = 0, passes = 0;
    std::vector<long long> frame_ends;
    std::vector<std::pair<Fifo *, long long *>> accesses;  // Of the current pass, with the counter that each moves.
    const Fifo *blocked_on = nullptr;
    bool started = false;
    jmp_buf resume;
    size_t stack_bytes;
    std::unique_ptr<char[]> stack;
};

struct Kernel {
    int frames = 1;
    std::map<std::string, long long> depths;
    std::vector<Process> processes;
    Process *current = nullptr;
    bool progress = false;
    jmp_buf scheduler;
};

static Kernel kernel;

static void yield() {
    if (!_setjmp(kernel.current->resume)) _longjmp(kernel.scheduler, 1);
}

static void end_of_cycle() {
    Process &process = *kernel.current;
    process.now++;
    if (++process.passes % process.cycles == 0) process.frame_ends.push_back(process.now + process.latency);
    for (auto &access : process.accesses) {
        std::vector<long long> &places = access.first->usable_from;
        const bool writes = access.second == &access.first->written;
        places[(*access.second)++ % places.size()] = process.now + writes * process.latency;
    }
    process.accesses.clear();
    kernel.progress = true;
}

// Waits until `counter` is less than `lead` ahead of the other end's, and returns the place that it points at.
static size_t claim(Fifo &fifo, long long &counter, const long long &other, long long lead) {
    Process *const process = kernel.current;
    const size_t place = counter % fifo.usable_from.size();
    if (!process) {  // The testbench, which fills and empties the ports in no time.
        counter++;
        return place;
    }
    for (process->blocked_on = &fifo; counter >= other + lead;) yield();
    process->now = std::max(process->now, fifo.usable_from[place]);
    process->accesses.emplace_back(&fifo, &counter);
    return place;
}

static void process_main() {
    Process &process = *kernel.current;
    process.loop();
    process.blocked_on = nullptr;
    for (;;) yield();
}

// Only the first entry goes through ucontext, whose switches each cost a system call.
__attribute__((noinline)) static void switch_to(Process &process) {
    kernel.current = &process;
    if (_setjmp(kernel.scheduler)) return;
    if (process.started) _longjmp(process.resume, 1);
    ucontext_t context;
    process.started = true;
    process.stack.reset(new char[process.stack_bytes]);
    getcontext(&context);
    context.uc_stack.ss_sp = process.stack.get();
    context.uc_stack.ss_size = process.stack_bytes;
    context.uc_link = nullptr;
    makecontext(&context, process_main, 0);
    setcontext(&context);
}

// A process buffers at most one frame of its input, which has so many elements.
static void spawn(size_t elements, long long cycles, long long latency, std::function<void()> loop) {
    kernel.processes.emplace_back();
    kernel.processes.back().cycles = cycles;
    kernel.processes.back().latency = latency;
    kernel.processes.back().stack_bytes = (size_t(1) << 18) + elements * sizeof(long long);
    kernel.processes.back().loop = loop;
}

// Runs all processes to their end, and prints each one's passes and the cycle in which each frame ended.
static void run() {
    do {
        kernel.progress = false;
        for (Process &process : kernel.processes) switch_to(process);
    } while (kernel.progress);
    kernel.current = nullptr;
    bool stuck = false;
    for (const Process &process : kernel.processes) {
        printf("passes %lld\n", process.passes);
        if (const Fifo *fifo = process.blocked_on) {
            if (fifo->written > fifo->read) fprintf(stderr, "deadlock: %s is full\n", fifo->name.c_str());
            stuck = true;
        }
    }
    if (stuck) exit(3);
    for (int frame = 0; frame < kernel.frames; frame++) {
        long long end = 0;
        for (const Process &process : kernel.processes) end = std::max(end, process.frame_ends[frame]);
        printf("end %lld\n", end);
    }
}

}  // namespace sim

// As in hardware, a loop goes on from frame to frame.
#define EACH_PASS(CYCLES) for (long long to_go = 1LL * (CYCLES) * sim::kernel.frames; to_go > 0; to_go--, sim::end_of_cycle())

namespace hls {

template <class T>
class stream : sim::Fifo {
  public:
    explicit stream(const char *stream_name) : stream(stream_name, sim::kernel.depths.at(stream_name)) {}
    stream(const char *stream_name, long long depth) : words(depth) {
        name = stream_name;
        usable_from.resize(depth);
    }

    T read() { return words[sim::claim(*this, Fifo::read, written, 0)]; }
    void write(const T &word) { words[sim::claim(*this, written, Fifo::read, words.size())] = word; }

  private:
    std::vector<T> words;
};

}  // namespace hls

#endif
