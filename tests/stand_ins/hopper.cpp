// The functions of hopper.cuh on a CPU, after the PTX manual. Each thread of a cluster is a coroutine.
//
// They take turns at random, and what is asynchronous happens as late as it may. So a stage or a chunk that is used
// too early or refilled too soon gives a wrong answer. A deadlock fails the launch, as does a write to a block
// that has ended. It knows nothing of speed, registers or fences.

#include <ucontext.h>

#include <algorithm>
#include <array>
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
    unsigned char* address;
    long long itemsize, shape[4], strides[4], box[4], unused[2];  // the contiguous axis first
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
    Meeting all, warpgroups[4], warps[16];
    unsigned long long offered[16][32];
    bool votes[512];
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

inline void require(bool holds, const char* otherwise) {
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

// What each lane of the warp gives.
std::vector<unsigned long long> gather(unsigned long long own) {
    const int warp = threadIdx.x / 32;
    block().offered[warp][threadIdx.x % 32] = own;
    meet(block().warps[warp], 32);
    std::vector<unsigned long long> all(block().offered[warp], block().offered[warp] + 32);
    meet(block().warps[warp], 32);
    return all;
}

inline unsigned swizzled(unsigned address, int line_bytes) {
    return line_bytes > 128 ? address : address ^ (address >> 7 & (line_bytes / 16 - 1)) << 4;
}

using Corner = std::array<int, 4>;
int bytes_of(const TensorMap& map) { return map.itemsize * map.box[0] * map.box[1] * map.box[2] * map.box[3]; }

// `move` gets each 16 bytes of a box in shared memory, their place in the tensor, and how many of them are inside it.
template <typename Move>
void for_box(const TensorMap& map, Corner corner, unsigned start, Move move) {
    const int line_bytes = map.itemsize * map.box[0];
    require(start % (line_bytes > 128 ? 128 : 8 * line_bytes) == 0, "a box is not aligned in shared memory");
    require(corner[0] * map.itemsize % 16 == 0 && *std::max_element(map.box, map.box + 4) <= 256, "a box is refused");
    for (int offset = 0; offset < bytes_of(map); offset += 16) {
        unsigned char* own = map.address;
        long long inside = 16;
        for (int axis = 0, rest = offset / map.itemsize; axis < 4; rest /= map.box[axis++]) {
            const int index = corner[axis] + rest % map.box[axis];
            own += index * map.strides[axis] * map.itemsize;
            inside = std::clamp((map.shape[axis] - index) * (axis ? 16 : map.itemsize), 0ll, inside);
        }
        move(&at<char>(swizzled(start + offset, line_bytes)), own, inside);
    }
}

constexpr bool IS_BF16 = ELEMENT_NAME[0] == 'b';

inline float widened(unsigned short bits) {
    if (IS_BF16) return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16);
    return __builtin_bit_cast(_Float16, bits);
}

unsigned rounded(float number) {
    const unsigned bits = __builtin_bit_cast(unsigned, number);
    if (IS_BF16) return std::isnan(number) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_bit_cast(unsigned short, static_cast<_Float16>(number));
}

// Of the operand that a descriptor stands for. Only the swizzles of 128 and 64 bytes are known here.
inline float element(
    const unsigned char* memory, unsigned long long descriptor, bool is_transposed, int side, int depth) {
    require(descriptor >> 46 == 1 << 16 || descriptor >> 46 == 2 << 16, "a descriptor has an unknown layout");
    const int line = 256 >> (descriptor >> 62);
    const unsigned start = (descriptor & 0x3fff) * 16;
    const unsigned leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    const unsigned offset = is_transposed
                                ? 2 * side / line * leading + 2 * side % line + depth / 8 * stride + depth % 8 * line
                                : side / 8 * stride + side % 8 * line + depth * 2;
    return widened(*reinterpret_cast<const unsigned short*>(memory + swizzled(start + offset, line)));
}

// Of this thread's sums. `left` gives an element by its row among the warp's 16, and its depth.
template <int SUMS, typename Left>
void add_product(float (&sum)[SUMS], Left left, unsigned long long right, bool right_is_transposed, bool adds) {
    const int lane = threadIdx.x % 32;
    const unsigned char* memory = block().memory.data();
    current->open_products.push_back([=, &sum] {
        if (!adds) std::fill_n(sum, SUMS, 0);
        for (int depth = 0; depth < 16; ++depth) {
            const float upper = left(lane / 4, depth), lower = left(lane / 4 + 8, depth);
            for (int own = 0; own < SUMS / 2; ++own) {
                const int column = own / 2 * 8 + lane % 4 * 2 + own % 2;
                const float factor = element(memory, right, right_is_transposed, column, depth);
                sum[own / 2 * 4 + own % 2] += upper * factor, sum[own / 2 * 4 + own % 2 + 2] += lower * factor;
            }
        }
    });
}

// `move` gets each of this thread's eight numbers in four matrices, and its place in shared memory.
void for_matrices(unsigned row, bool is_transposed, std::function<void(int, unsigned short&)> move) {
    require(row % 16 == 0, "a matrix's row is not aligned");
    const auto rows = gather(row);
    for (int own = 0; own < 8; ++own) {
        int down = threadIdx.x % 32 / 4, across = threadIdx.x % 4 * 2 + own % 2;
        if (is_transposed) std::swap(down, across);
        move(own, at<unsigned short>(rows[own / 2 * 8 + down] + 2 * across));
    }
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
void meet_cluster() { sync_cluster(); }
void sync_warpgroup(int number) { card::meet(card::block().warpgroups[number], 128); }
int of_first_lane(int value) { return value; }
template <int COUNT> void shrink_registers() {}
template <int COUNT> void grow_registers() {}
void publish_barriers() {}
void prefetch_map(const TensorMap&) {}
void order_before_engine() {}
void open_products() {}
void keep_in_order(float&) {}

void make_barrier(unsigned barrier, short arrivals) { card::at<card::Barrier>(barrier) = {arrivals, arrivals, 0, 0}; }
void arrive(unsigned barrier) { card::count(barrier, 1, 0); }
void arrive_expecting(unsigned barrier, int bytes) { card::count(barrier, 1, bytes); }

void wait_for_phase(unsigned barrier, int parity) {
    card::wait_until([=] { return card::at<card::Barrier>(barrier).parity != parity; });
}

bool holds_in_warpgroup(int number, bool own) {
    card::block().votes[threadIdx.x] = own;
    sync_warpgroup(number);
    const bool holds = !std::count(card::block().votes + 128 * number, card::block().votes + 128 * (number + 1), false);
    sync_warpgroup(number);
    return holds;
}

float of_lane(float value, int lane) {
    return __builtin_bit_cast(float, static_cast<unsigned>(card::gather(__builtin_bit_cast(unsigned, value))[lane]));
}

// What was there is lost at once, and what is loaded comes late.
void load_box(unsigned target, const TensorMap& map, int x, int y, int z, int w, unsigned barrier) {
    card::for_box(map, {x, y, z, w}, target, [](void* shared, void*, int) { std::memset(shared, 0xff, 16); });
    card::loads.push_back([=] {
        card::for_box(map, {x, y, z, w}, target, [](void* shared, void* own, int inside) {
            std::memcpy(std::memset(shared, 0, 16), own, inside);
        });
        card::count(barrier, 0, -card::bytes_of(map));
    });
}

void load_box(unsigned target, const TensorMap& map, int x, int y, unsigned barrier) {
    load_box(target, map, x, y, 0, 0, barrier);
}

void load_box_for_blocks(unsigned target, const TensorMap& map, int x, int y, unsigned barrier, int ranks) {
    for (unsigned rank = 0; rank < 16; ++rank)
        if (ranks >> rank & 1) load_box(in_block(target, rank), map, x, y, in_block(barrier, rank));
}

void store_box(const TensorMap& map, int x, int y, int z, int w, unsigned source) {
    card::current->stores.push_back([=] {
        card::for_box(map, {x, y, z, w}, source, [](void* shared, void* own, int inside) {
            std::memcpy(own, shared, inside);
        });
    });
}

void store_box(const TensorMap& map, int x, int y, unsigned source) { store_box(map, x, y, 0, 0, source); }

template <int LEFT>
void wait_for_stores() {
    for (auto& stores = card::current->stores; stores.size() > LEFT; stores.pop_front()) stores.front()();
}

template <bool TRANSPOSES_LEFT, bool TRANSPOSES_RIGHT, int SUMS>
void multiply(float (&sum)[SUMS], unsigned long long left, unsigned long long right, bool adds) {
    const int top = threadIdx.x / 32 % 4 * 16;
    const unsigned char* memory = card::block().memory.data();
    auto element = [=](int row, int depth) { return card::element(memory, left, TRANSPOSES_LEFT, top + row, depth); };
    card::add_product(sum, element, right, TRANSPOSES_RIGHT, adds);
}

template <bool TRANSPOSES_RIGHT, int SUMS>
void multiply(float (&sum)[SUMS], const unsigned* left, unsigned long long right, bool adds) {
    auto element = [lanes = card::gather(reinterpret_cast<unsigned long long>(left))](int row, int depth) {
        const auto* eight = reinterpret_cast<const unsigned short*>(lanes[row % 8 * 4 + depth % 8 / 2]);
        return card::widened(eight[depth / 8 * 4 + row / 8 * 2 + depth % 2]);
    };
    card::add_product(sum, element, right, TRANSPOSES_RIGHT, adds);
}

void close_products() { card::current->products.push_back(std::exchange(card::current->open_products, {})); }

template <int LEFT>
void wait_for_products() {
    for (auto& groups = card::current->products; groups.size() > LEFT; groups.pop_front())
        for (auto& product : groups.front()) product();
    __syncwarp();
}

unsigned rounded_pair(float low, float high) { return card::rounded(high) << 16 | card::rounded(low); }
float low_of(unsigned pair) { return card::widened(pair); }
float high_of(unsigned pair) { return card::widened(pair >> 16); }
float power_of_2(float exponent) { return std::exp2(exponent); }

void store_matrices(unsigned row, const unsigned* pairs, bool is_transposed = false) {
    card::for_matrices(row, is_transposed, [=](int own, unsigned short& shared) {
        shared = pairs[own / 2] >> own % 2 * 16;
    });
}

void store_transposed(unsigned row, const unsigned* pairs) { store_matrices(row, pairs, true); }

void load_transposed(unsigned* pairs, unsigned row) {
    card::for_matrices(row, true, [=](int own, unsigned short& shared) {
        pairs[own / 2] = own % 2 ? pairs[own / 2] | shared << 16 : shared;
    });
}

void load_two(float* two, unsigned source) { std::memcpy(two, &card::at<double>(source), 8); }
void store_four(unsigned target, const float* four) { std::memcpy(&card::at<float>(target), four, 16); }
void store_one(unsigned target, float one) { card::at<float>(target) = one; }
void load_four(void* four, unsigned source) { std::memcpy(four, &card::at<float>(source), 16); }

// Returns why it failed, if it did.
template <typename Arguments>
const char* launch_on_cpu(
    void (*kernel)(Arguments), unsigned blocks, unsigned threads, unsigned cluster, const void* given, unsigned bytes) {
    Arguments arguments;
    if (bytes != sizeof arguments) return "the arguments have another size";
    std::memcpy(&arguments, given, bytes);
    std::mt19937 random(blocks);
    card::kernel = [&] { kernel(arguments); };
    card::threads = threads, card::failure = nullptr, gridDim.x = blocks;
    card::require(blocks % cluster == 0, "a cluster is not whole");
    for (unsigned at = 0; at < blocks && !card::failure; at += cluster) card::run_cluster(at, cluster, random);
    return card::failure;
}
