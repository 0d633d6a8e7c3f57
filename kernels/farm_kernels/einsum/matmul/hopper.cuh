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

// The compiler keeps what comes of this in registers that a whole warp shares.
INSTRUCTION int of_first_lane(int value) {
    return __shfl_sync(~0u, value, 0);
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

// To the same place, and with the same barrier, in each block of a pair.
INSTRUCTION void load_box_for_pair(unsigned target, const TensorMap& map, int x, int y, unsigned barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;"
        ::"r"(target), "l"(&map), "r"(x), "r"(y), "r"(barrier), "h"(static_cast<unsigned short>(0b11)) : "memory");
}

INSTRUCTION void show_writes_to_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INSTRUCTION void store_box(const TensorMap& map, int x, int y, unsigned source) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;"
        ::"l"(&map), "r"(x), "r"(y), "r"(source) : "memory");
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

// 64 rows by 16 by COLUMNS. The text has a name for each accumulator, so it is written for each width.
INSTRUCTION void multiply(float (&sum)[COLUMNS / 2], unsigned long long left, unsigned long long right, bool adds) {
    asm volatile(PRODUCT_TEXT : PRODUCT_SUMS : "l"(left), "l"(right), "r"(static_cast<int>(adds)));
}

INSTRUCTION void close_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int LEFT>
INSTRUCTION void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// Or the compiler might read an accumulator before the wait.
INSTRUCTION void keep_in_order(float& sum) {
    asm volatile("" : "+f"(sum)::"memory");
}

// Shared memory

INSTRUCTION unsigned rounded_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn." ELEMENT_NAME "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Four matrices of 8 by 8. Each lane gives the address of one row.
INSTRUCTION void store_matrices(unsigned row, unsigned first, unsigned second, unsigned third, unsigned fourth) {
    asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(first), "r"(second), "r"(third), "r"(fourth) : "memory");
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
