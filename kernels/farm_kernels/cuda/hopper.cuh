// Hopper's instructions, one to a function. An address is one of shared memory.

#define INSTRUCTION __device__ __forceinline__

struct alignas(64) TensorMap {
    unsigned long long words[16];
};

// Blocks and clusters

INSTRUCTION unsigned shared_memory_start() {
    extern __shared__ __align__(1024) char memory[];
    return static_cast<unsigned>(__cvta_generic_to_shared(memory));
}

// The same place in another block of the cluster.
INSTRUCTION unsigned in_block(unsigned address, unsigned rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

INSTRUCTION void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// It orders no memory, and so spares a fence across the whole card.
INSTRUCTION void meet_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

INSTRUCTION void sync_warpgroup(int number) {
    asm volatile("bar.sync %0, 128;" ::"r"(number + 1) : "memory");
}

// Syncs it too.
INSTRUCTION bool holds_in_warpgroup(int number, bool own) {
    int holds;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.and.pred p, %2, 128, p; selp.b32 %0, 1, 0, p; }"
                 : "=r"(holds) : "r"(static_cast<int>(own)), "r"(number + 1) : "memory");
    return holds;
}

// The compiler keeps what comes of this in registers that a whole warp shares.
INSTRUCTION int of_first_lane(int value) {
    return __shfl_sync(~0u, value, 0);
}

INSTRUCTION float of_lane(float value, int lane) {
    return __shfl_sync(~0u, value, lane);
}

template <int COUNT>
INSTRUCTION void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
INSTRUCTION void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Barriers

INSTRUCTION void make_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INSTRUCTION void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

// The barrier may be another block's.
INSTRUCTION void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INSTRUCTION void arrive_expecting(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Until the phase of this parity has ended. For a new barrier, that of parity 1 has.
INSTRUCTION void wait_for_phase(unsigned barrier, int parity) {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"
        ::"r"(barrier), "r"(parity) : "memory");
}

// The copy engine. x counts along the contiguous axis.

INSTRUCTION void prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

INSTRUCTION void load_box(unsigned target, const TensorMap& map, int x, int y, unsigned barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
        ::"r"(target), "l"(&map), "r"(x), "r"(y), "r"(barrier) : "memory");
}

INSTRUCTION void load_box(unsigned target, const TensorMap& map, int x, int y, int z, int w, unsigned barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];"
        ::"r"(target), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier) : "memory");
}

// To the same place, and with the same barrier, in each block whose rank is a bit of `ranks`.
INSTRUCTION void load_box_for_blocks(unsigned target, const TensorMap& map, int x, int y, unsigned barrier, int ranks) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;"
        ::"r"(target), "l"(&map), "r"(x), "r"(y), "r"(barrier), "h"(static_cast<unsigned short>(ranks)) : "memory");
}

// Puts this thread's reads and writes of shared memory before what the engine does there later.
INSTRUCTION void order_before_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INSTRUCTION void store_box(const TensorMap& map, int x, int y, unsigned source) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;"
        ::"l"(&map), "r"(x), "r"(y), "r"(source) : "memory");
}

INSTRUCTION void store_box(const TensorMap& map, int x, int y, int z, int w, unsigned source) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
        " cp.async.bulk.commit_group;"
        ::"l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(source) : "memory");
}

// Until the engine has read all but the last few of this thread's boxes.
template <int LEFT>
INSTRUCTION void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LEFT) : "memory");
}

// A warpgroup's products

INSTRUCTION void open_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// 64 rows by 16 by 2 · SUMS columns. The left operand is a descriptor or four registers. hopper.py defines each form.
template <bool TRANSPOSES_LEFT, bool TRANSPOSES_RIGHT, int SUMS>
INSTRUCTION void multiply(float (&sum)[SUMS], unsigned long long left, unsigned long long right, bool adds);

template <bool TRANSPOSES_RIGHT, int SUMS>
INSTRUCTION void multiply(float (&sum)[SUMS], const unsigned* left, unsigned long long right, bool adds);

INSTRUCTION void close_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int LEFT>
INSTRUCTION void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// The compiler moves no use of the sum past this.
INSTRUCTION void keep_in_order(float& sum) {
    asm volatile("" : "+f"(sum)::"memory");
}

// Numbers

INSTRUCTION unsigned rounded_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn." ELEMENT_NAME "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Of a pair of bf16.
INSTRUCTION float low_of(unsigned pair) { return __uint_as_float(pair << 16); }
INSTRUCTION float high_of(unsigned pair) { return __uint_as_float(pair & 0xFFFF0000); }

INSTRUCTION float power_of_2(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

// Shared memory. Of four matrices of 8 by 8, each lane gives the address of one row.

INSTRUCTION void store_matrices(unsigned row, const unsigned* pairs) {
    asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
}

INSTRUCTION void store_transposed(unsigned row, const unsigned* pairs) {
    asm volatile("stmatrix.sync.aligned.x4.trans.m8n8.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
}

INSTRUCTION void load_transposed(unsigned* pairs, unsigned row) {
    asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3]) : "r"(row) : "memory");
}

INSTRUCTION void load_two(float* two, unsigned source) {
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(two[0]), "=f"(two[1]) : "r"(source) : "memory");
}

INSTRUCTION void store_one(unsigned target, float one) {
    asm volatile("st.shared.f32 [%0], %1;" ::"r"(target), "f"(one) : "memory");
}

// The target may be another block's.
INSTRUCTION void store_four(unsigned target, const float* four) {
    asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};"
                 ::"r"(target), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]) : "memory");
}

INSTRUCTION void load_four(float* four, unsigned source) {
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3]) : "r"(source) : "memory");
}

INSTRUCTION void load_four(unsigned* four, unsigned source) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3]) : "r"(source) : "memory");
}
