// A cluster of CV32E40P cores. The cores are RTL. L1's banks, L2, the DMA and the event unit are modelled here.
//
//     simulator CORES DMA_SETUP_CYCLES DMA_LINE_CYCLES DMA_BYTES_PER_CYCLE EXTERNAL_BYTES_PER_CYCLE
//
// It runs program.bin on inputs.bin and writes outputs.bin. For each account it prints the number, the cycles, and the
// cycles of all cores together that went on computing, on waiting for DMA, and on bank conflicts while computing.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "Vtop.h"
#include "memory_map.h"

namespace {

constexpr int BANKS_PER_CORE = 2, L2_CYCLES = 15, REGISTER_CYCLES = 2, WAKE_CYCLES = 6, AWAKE = -1;
constexpr size_t DMA_QUEUE = 16;

[[noreturn]] void fail(const char *complaint, uint32_t number)
{
    std::fprintf(stderr, "%s (0x%x)\n", complaint, number);
    std::exit(1);
}

uint8_t *const l1 = static_cast<uint8_t *>(std::calloc(L1_SIZE, 1));
uint8_t *const l2 = static_cast<uint8_t *>(std::calloc(L2_SIZE, 1));

bool in_l1(uint32_t address) { return address - L1_START < L1_SIZE; }

uint8_t *memory(uint32_t address, uint64_t bytes)
{
    if (address - L1_START + bytes <= L1_SIZE)
        return l1 + (address - L1_START);
    if (address - L2_START + bytes <= L2_SIZE)
        return l2 + (address - L2_START);
    fail("an access is outside the simulated memories", address);
}

struct Core {
    std::unique_ptr<Vtop> rtl = std::make_unique<Vtop>();
    int sleeps_on = AWAKE;  // The register that it is reading. Its clock stands still meanwhile.
    int answer_in = 0;      // Cycles until its access is answered, or 0 if it has none under way.
    uint32_t answer = 0;
    bool forked = false;

    void tick()
    {
        const uint32_t offset = (rtl->fetched_address & ~3u) - L2_START;
        rtl->instruction = offset < L2_SIZE ? *reinterpret_cast<uint32_t *>(l2 + offset) : 0;
        rtl->tick ^= 1;
        rtl->eval();
    }
};

struct Transfer { int kind; uint32_t l1, l2, bytes, lines, stride, done; };
struct Account { uint64_t cycles, computing, dma, conflicts; };

class Cluster {
public:
    Cluster(int count, double setup_cycles, double line_cycles, double bytes_per_cycle, double external_rate)
        : cores(count), bank_used(BANKS_PER_CORE * count), setup_cycles(setup_cycles), line_cycles(line_cycles),
          word_cycles(4 / bytes_per_cycle), external_rate(external_rate)
    {
        for (int hart = 0; hart < count; hart++) {
            Vtop &rtl = *cores[hart].rtl;
            rtl.boot_address = L2_START;
            rtl.hart = hart;
            rtl.eval();
            for (int cycle = 0; cycle < 4; cycle++)
                cores[hart].tick();
            rtl.rst_n = 1;
        }
    }

    void run()
    {
        for (now = 1; !finished; now++) {
            move_data();
            int awake = 0;
            // The core that is served first changes each cycle, so that none starves at a bank.
            for (size_t turn = 0; turn < cores.size(); turn++)
                awake += step(cores[(now + turn) % cores.size()]);
            account->cycles++;
            account->computing += awake;
            if (cores[0].sleeps_on >= LOAD && cores[0].sleeps_on <= FETCH)
                account->dma += cores.size() - awake;
            idle_cycles = awake || !transfers.empty() || now < fetched_at ? 0 : idle_cycles + 1;
            if (idle_cycles > 2)
                fail("all cores sleep for good", cores[0].sleeps_on);
        }
        for (const auto &[number, each] : accounts)
            std::printf("%d %ju %ju %ju %ju\n", number, uintmax_t(each.cycles), uintmax_t(each.computing),
                        uintmax_t(each.dma), uintmax_t(each.conflicts));
    }

private:
    bool claim_bank(uint32_t address)
    {
        uint64_t &used = bank_used[address / 4 % bank_used.size()];
        return std::exchange(used, now) != now;
    }

    // The DMA does one transfer at a time, word by word, and goes before the cores at a bank.
    void move_data()
    {
        while (!transfers.empty() && dma_free_at < now) {
            Transfer &each = transfers.front();
            const uint32_t bytes = std::min(4u, each.bytes - each.done);
            uint8_t *const near = memory(each.l1, bytes), *const far = memory(each.l2 + each.done, bytes);
            claim_bank(each.l1);
            std::memcpy(each.kind == LOAD ? near : far, each.kind == LOAD ? far : near, bytes);
            each.l1 += bytes;
            each.done += bytes;
            dma_free_at += word_cycles;
            if (each.done < each.bytes)
                continue;
            each.done = 0;
            each.l2 += each.stride;
            dma_free_at += line_cycles;
            if (--each.lines == 0) {
                transfers.pop_front();
                dma_free_at += setup_cycles;
            }
        }
    }

    bool wakes(Core &core)
    {
        if (core.sleeps_on == FORK)
            return std::exchange(core.forked, false);
        if (core.sleeps_on == FETCH)
            return now >= fetched_at;
        if (core.sleeps_on == BARRIER)
            return arrived == team;
        return std::none_of(transfers.begin(), transfers.end(), [&](auto &each) { return each.kind == core.sleeps_on; });
    }

    // One cycle of a core. Returns whether it is awake.
    bool step(Core &core)
    {
        if (core.sleeps_on != AWAKE) {
            if (!wakes(core))
                return false;
            core.sleeps_on = AWAKE;
            core.answer_in = WAKE_CYCLES;
        }
        Vtop &rtl = *core.rtl;
        rtl.answered = core.answer_in > 0 && --core.answer_in == 0;
        rtl.answer = core.answer;
        rtl.granted = rtl.request && core.answer_in == 0 && serve(core);
        core.tick();
        return core.sleeps_on == AWAKE;
    }

    // Carries out a core's access, unless it has to try again.
    bool serve(Core &core)
    {
        const Vtop &rtl = *core.rtl;
        const uint32_t address = rtl.address & ~3u;
        if (address - REGISTERS <= 4 * EXIT)
            return serve_register(core, (address - REGISTERS) / 4);
        if (in_l1(address) && !claim_bank(address)) {
            account->conflicts++;
            return false;
        }
        uint8_t *const word = memory(address, 4);
        for (int byte = 0; byte < 4 && rtl.writes; byte++)
            if (rtl.byte_enables >> byte & 1)
                word[byte] = rtl.written >> 8 * byte;
        std::memcpy(&core.answer, word, 4);
        core.answer_in = in_l1(address) ? 1 : L2_CYCLES;
        return true;
    }

    bool serve_register(Core &core, int index)
    {
        const uint32_t value = core.rtl->written;
        if (!core.rtl->writes) {
            core.sleeps_on = index;
            arrived += index == BARRIER;
        } else if (index == LOAD || index == STORE) {
            if (transfers.size() == DMA_QUEUE)
                return false;
            if (transfers.empty())
                dma_free_at = now + setup_cycles;
            transfers.push_back({index, held[AT_L1], held[AT_L2], held[BYTES], held[LINES], held[STRIDE], 0});
        } else if (index == FETCH) {
            std::memcpy(memory(held[AT_L2], held[BYTES]), memory(held[AT_L1], held[BYTES]), held[BYTES]);
            fetched_at = std::max<double>(fetched_at, now) + held[BYTES] / external_rate;
        } else if (index == FORK) {
            team = value;
            arrived = 0;
            for (uint32_t hart = 1; hart < team; hart++)
                cores.at(hart).forked = true;
        } else if (index == ACCOUNT) {
            account = &accounts[int32_t(value)];
        } else if (index == READ_INPUT) {
            if (std::fread(memory(held[AT_L2], held[BYTES]), 1, held[BYTES], inputs) != held[BYTES])
                fail("the inputs end early", held[BYTES]);
        } else if (index == WRITE_OUTPUT) {
            std::fwrite(memory(held[AT_L2], held[BYTES]), 1, held[BYTES], outputs);
        } else if (index == EXIT) {
            if (value)
                fail("a core trapped at this address", value);
            finished = true;
        } else {
            held[index] = value;
        }
        core.answer_in = REGISTER_CYCLES;
        return true;
    }

    std::vector<Core> cores;
    std::vector<uint64_t> bank_used;
    const double setup_cycles, line_cycles, word_cycles, external_rate;
    std::deque<Transfer> transfers;
    double dma_free_at = 0, fetched_at = 0;
    uint32_t held[EXIT] = {}, team = 0, arrived = 0, idle_cycles = 0;
    uint64_t now = 0;
    bool finished = false;
    std::map<int, Account> accounts;
    Account *account = &accounts[-2];
    std::FILE *const inputs = std::fopen("inputs.bin", "rb"), *const outputs = std::fopen("outputs.bin", "wb");
};

}  // namespace

int main(int, char **arguments)
{
    std::FILE *const program = std::fopen("program.bin", "rb");
    if (!program || !std::fread(l2, 1, L2_SIZE, program))
        fail("there is no program", 0);
    const auto number = [&](int index) { return std::atof(arguments[index]); };
    Cluster(number(1), number(2), number(3), number(4), number(5)).run();
}
