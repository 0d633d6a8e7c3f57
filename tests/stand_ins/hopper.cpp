// The functions of hopper.cuh on a CPU, after the PTX manual. Each thread of a cluster is a coroutine.
//
// They take turns at random, and what is asynchronous happens as late as it may. So a stage or a chunk that is used
// too early or refilled too soon gives a wrong answer. A deadlock, or a place in a block that has ended, fails the launch.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)

struct alignas(64) TensorMap {
    unsigned short* address;
    long long width, height, stride, box_width, box_height, unused[10];
};

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace card {

using Late = std::function<void()>;
constexpr unsigned START = 1024, RANK_BIT = 24;

struct Meeting { int arrived = 0, times = 0; };
struct Barrier { short arrivals, pending; int bytes : 24, parity : 8; };

struct Thread {
    ucontext_t context;
    std::function<bool()> may_go_on;
    std::vector<Late> open_products;
    std::deque<std::vector<Late>> products;
    std::deque<Late> stores;
    bool has_ended = false;
};

struct Block {
    std::vector<unsigned char> memory = std::vector<unsigned char>(START + SHARED_BYTES, 0xff);
    Meeting all, warps[16];
    unsigned rows[16][32];
    int running = 0;
};

static std::vector<Block> blocks;
static std::vector<Late> loads;
static Meeting cluster;
static Thread* current;
static ucontext_t scheduler;
static unsigned threads;
static const char* failure;

unsigned rank() { return blockIdx.x % blocks.size(); }
Block& block() { return blocks[rank()]; }

void require(bool holds, const char* otherwise) {
    if (!holds && !failure) failure = otherwise;
}

template <typename Value>
Value& at(unsigned address) {
    Block& owner = blocks.at(address >> RANK_BIT);
    require(owner.running, "a block that has ended is written to");
    require(address % alignof(Value) == 0, "an address is not aligned");
    return reinterpret_cast<Value&>(owner.memory.at(address % (1 << RANK_BIT)));
}

void wait_until(std::function<bool()> condition) {
    current->may_go_on = condition;
    swapcontext(&current->context, &scheduler);
}

void meet(Meeting& meeting, int expected) {
    const int times = meeting.times;
    if (++meeting.arrived == expected) meeting = {0, times + 1};
    wait_until([&meeting, times] { return meeting.times > times; });
}

void count(unsigned address, int arrivals, int bytes) {
    Barrier& barrier = at<Barrier>(address);
    barrier.pending -= arrivals, barrier.bytes += bytes;
    require(barrier.pending >= 0, "a barrier has too many arrivals");
    if (!barrier.pending && !barrier.bytes) barrier.pending = barrier.arrivals, barrier.parity ^= 1;
}

unsigned swizzled(unsigned address, int line_bytes) { return address ^ (address >> 7 & (line_bytes / 16 - 1)) << 4; }

// `move` gets each element of a box in shared memory, and in the matrix unless it is outside.
void for_box(TensorMap map, int x, int y, unsigned start, std::function<void(unsigned short&, unsigned short*)> move) {
    require(start % (16 * map.box_width) == 0 && x % 8 == 0 && map.box_height <= 256, "the engine refuses a box");
    for (int down = 0; down < map.box_height; ++down)
        for (int across = 0; across < map.box_width; ++across) {
            const bool is_inside = y + down < map.height && x + across < map.width;
            move(at<unsigned short>(swizzled(start + 2 * (down * map.box_width + across), 2 * map.box_width)),
                 is_inside ? map.address + (y + down) * map.stride + x + across : nullptr);
        }
}

constexpr bool IS_BF16 = ELEMENT_NAME[0] == 'b';

float widened(unsigned short bits) {
    if (IS_BF16) return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16);
    return __builtin_bit_cast(_Float16, bits);
}

unsigned rounded(float number) {
    const unsigned bits = __builtin_bit_cast(unsigned, number);
    if (IS_BF16) return std::isnan(number) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_bit_cast(unsigned short, static_cast<_Float16>(number));
}

// Of the operand that a descriptor stands for. Only the swizzle of 128 bytes is known here.
float element(const unsigned char* memory, unsigned long long descriptor, bool is_transposed, int side, int depth) {
    require(descriptor >> 46 == 1 << 16, "a descriptor has an unknown layout");
    const unsigned start = (descriptor & 0x3fff) * 16;
    const unsigned leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    const unsigned offset = is_transposed ? side / 64 * leading + side % 64 * 2 + depth / 8 * stride + depth % 8 * 128
                                          : side / 8 * stride + side % 8 * 128 + depth * 2;
    return widened(*reinterpret_cast<const unsigned short*>(memory + swizzled(start + offset, 128)));
}

static std::function<void()> kernel;

void run_thread() {
    kernel();
    require(current->stores.empty() && current->products.empty(), "a thread ends before what it has started");
    current->has_ended = true;
    --block().running;
}

void run_cluster(unsigned first_block, unsigned size, std::mt19937& random) {
    constexpr int STACK_BYTES = 32768;
    std::vector<Thread> all(size * threads);
    std::vector<char> stacks(all.size() * STACK_BYTES);
    blocks.assign(size, Block());
    for (unsigned number = 0; number < all.size(); ++number) {
        getcontext(&all[number].context);
        all[number].context.uc_stack = {&stacks[number * STACK_BYTES], 0, STACK_BYTES};
        all[number].context.uc_link = &scheduler;
        makecontext(&all[number].context, run_thread, 0);
        ++blocks[number / threads].running;
    }
    while (!failure && std::any_of(blocks.begin(), blocks.end(), [](Block& one) { return one.running; })) {
        // Warps lag for long, as the fastest run on until they must wait.
        std::vector<unsigned> warps(all.size() / 32);
        std::iota(warps.begin(), warps.end(), 0);
        std::shuffle(warps.begin(), warps.end(), random);
        if (!loads.empty()) warps.insert(warps.begin() + random() % warps.size(), -1u);
        bool has_moved = false;
        for (auto warp = warps.begin(); warp != warps.end() && !has_moved; ++warp) {
            if (*warp == -1u) {
                std::swap(loads[random() % loads.size()], loads.back());
                loads.back()(), loads.pop_back();
                has_moved = true;
                continue;
            }
            for (bool moves = true; std::exchange(moves, false);)
                for (unsigned number = 32 * *warp; number < 32 * *warp + 32; ++number) {
                    current = &all[number];
                    if (current->has_ended || (current->may_go_on && !current->may_go_on())) continue;
                    threadIdx.x = number % threads, blockIdx.x = first_block + number / threads;
                    swapcontext(&scheduler, &current->context);
                    has_moved = moves = true;
                }
        }
        require(has_moved, "the threads wait for each other");
    }
    require(loads.empty(), "a block ends while it is loaded into");
    loads.clear();
}

}  // namespace card

unsigned shared_memory_start() { return card::rank() << card::RANK_BIT | card::START; }
unsigned in_block(unsigned address, unsigned rank) { return rank << card::RANK_BIT | address % (1 << card::RANK_BIT); }
void __syncwarp() { card::meet(card::block().warps[threadIdx.x / 32], 32); }
void __syncthreads() { card::meet(card::block().all, card::threads); }
void sync_cluster() { card::meet(card::cluster, card::blocks.size() * card::threads); }
int of_first_lane(int value) { return value; }
template <int COUNT> void shrink_registers() {}
template <int COUNT> void grow_registers() {}
void publish_barriers() {}
void prefetch_map(const TensorMap&) {}
void show_writes_to_engine() {}
void open_products() {}
void keep_in_order(float&) {}

void make_barrier(unsigned barrier, short arrivals) { card::at<card::Barrier>(barrier) = {arrivals, arrivals, 0, 0}; }
void arrive(unsigned barrier) { card::count(barrier, 1, 0); }
void arrive_expecting(unsigned barrier, int bytes) { card::count(barrier, 1, bytes); }

void wait_for_phase(unsigned barrier, int parity) {
    card::wait_until([=] { return card::at<card::Barrier>(barrier).parity != parity; });
}

// What was there is lost at once, and what is loaded comes late.
void load_box(unsigned target, const TensorMap& map, int x, int y, unsigned barrier) {
    card::for_box(map, x, y, target, [](unsigned short& shared, unsigned short*) { shared = 0xffff; });
    card::loads.push_back([=] {
        card::for_box(map, x, y, target, [](unsigned short& shared, unsigned short* own) { shared = own ? *own : 0; });
        card::count(barrier, 0, -2 * map.box_width * map.box_height);
    });
}

void load_box_for_pair(unsigned target, const TensorMap& map, int x, int y, unsigned barrier) {
    for (unsigned rank : {0, 1}) load_box(in_block(target, rank), map, x, y, in_block(barrier, rank));
}

void store_box(const TensorMap& map, int x, int y, unsigned source) {
    card::current->stores.push_back([=] {
        card::for_box(map, x, y, source, [](unsigned short& shared, unsigned short* own) { own && (*own = shared); });
    });
}

template <int LEFT>
void wait_for_stores() {
    for (auto& stores = card::current->stores; stores.size() > LEFT; stores.pop_front()) stores.front()();
}

void multiply(float (&sum)[COLUMNS / 2], unsigned long long left, unsigned long long right, bool adds) {
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 % 4 * 16 + lane / 4;
    const unsigned char* memory = card::block().memory.data();
    card::current->open_products.push_back([=, &sum] {
        for (int own = 0; own < COLUMNS / 2; ++own) {
            const int row = top + own / 2 % 2 * 8, column = own / 4 * 8 + lane % 4 * 2 + own % 2;
            if (!adds) sum[own] = 0;
            for (int depth = 0; depth < 16; ++depth)
                sum[own] += card::element(memory, left, LEFT_IS_TRANSPOSED, row, depth) *
                            card::element(memory, right, RIGHT_IS_TRANSPOSED, column, depth);
        }
    });
}

void close_products() { card::current->products.push_back(std::exchange(card::current->open_products, {})); }

template <int LEFT>
void wait_for_products() {
    for (auto& groups = card::current->products; groups.size() > LEFT; groups.pop_front())
        for (auto& product : groups.front()) product();
    __syncwarp();
}

unsigned rounded_pair(float low, float high) { return card::rounded(high) << 16 | card::rounded(low); }

void store_matrices(unsigned row, unsigned first, unsigned second, unsigned third, unsigned fourth) {
    const int lane = threadIdx.x % 32;
    unsigned(&rows)[32] = card::block().rows[threadIdx.x / 32];
    card::require(row % 16 == 0, "a matrix's row is not aligned");
    rows[lane] = row;
    __syncwarp();
    int own_row = lane / 4;
    for (unsigned pair : {first, second, third, fourth}) card::at<unsigned>(rows[own_row] + lane % 4 * 4) = pair, own_row += 8;
    __syncwarp();
}

void store_four(unsigned target, const float* four) { std::memcpy(&card::at<float>(target), four, 16); }
void load_four(float* four, unsigned source) { std::memcpy(four, &card::at<float>(source), 16); }

// Returns why it failed, if it did.
template <typename Arguments>
const char* launch_on_cpu(void (*kernel)(Arguments), unsigned blocks, unsigned threads, unsigned cluster, const void* given) {
    Arguments arguments;
    std::memcpy(&arguments, given, sizeof arguments);
    std::mt19937 random(blocks);
    card::kernel = [&] { kernel(arguments); };
    card::threads = threads, card::failure = nullptr, gridDim.x = blocks;
    card::require(blocks % cluster == 0, "a cluster is not whole");
    for (unsigned first = 0; first < blocks && !card::failure; first += cluster) card::run_cluster(first, cluster, random);
    return card::failure;
}
