// Tiles of 16-bit numbers in shared memory. A line is 64 of them, swizzled by the copy engine. A square is 64 lines.

constexpr int LINE_BYTES = 128, SQUARE_BYTES = 64 * LINE_BYTES;

// One thread's place in a ring of stages, which the engine fills and warps give back. Each has two barriers.
template <int COUNT, int START, int BYTES, int BARRIERS_START>
struct Ring {
    int number = 0, parity = 0;

    __device__ unsigned start() const { return shared_memory_start() + START + number * BYTES; }
    __device__ unsigned filled() const { return shared_memory_start() + BARRIERS_START + 16 * number; }
    __device__ unsigned emptied() const { return filled() + 8; }

    __device__ static void make_barriers(int warps) {
        if (threadIdx.x < COUNT) {
            const Ring own{static_cast<int>(threadIdx.x)};
            make_barrier(own.filled(), 1);
            make_barrier(own.emptied(), warps);
            publish_barriers();
        }
    }

    __device__ void wait_until_emptied() const { wait_for_phase(emptied(), parity ^ 1); }

    __device__ void begin_filling(int bytes) const {
        wait_until_emptied();
        arrive_expecting(filled(), bytes);
    }

    __device__ void wait_until_filled() const { wait_for_phase(filled(), parity); }

    __device__ void advance() {
        number = number + 1 == COUNT ? 0 : number + 1;
        parity ^= number == 0;
    }
};

// A product's descriptor of a slice of an operand, 16 deep. Its fields count 16 bytes.
// A transposed operand has a line for each step of the sum, in boxes of 64 lines that are 128 or 64 bytes long.
template <bool IS_TRANSPOSED, int LINE = LINE_BYTES>
__device__ __forceinline__ unsigned long long described(unsigned address, int slice) {
    constexpr unsigned long long SWIZZLED = LINE_BYTES / LINE, TO_NEXT_EIGHT_LINES = 8 * LINE / 16;
    constexpr unsigned TO_NEXT_BOX = IS_TRANSPOSED ? 64 * LINE / 16 : 0;
    const unsigned start = (address & 0x3FFFF) / 16 + slice * (IS_TRANSPOSED ? LINE : 2);
    return SWIZZLED << 62 | TO_NEXT_EIGHT_LINES << 32 | (start + (TO_NEXT_BOX << 16));
}

template <int COUNT>
__device__ __forceinline__ void round_to_pairs(unsigned (&pairs)[COUNT], const float* sums) {
#pragma unroll
    for (int pair = 0; pair < COUNT; ++pair) pairs[pair] = rounded_pair(sums[2 * pair], sums[2 * pair + 1]);
}

// Of pairs of bf16.
__device__ __forceinline__ float number_in(const unsigned* pairs, int at) {
    return at % 2 ? high_of(pairs[at / 2]) : low_of(pairs[at / 2]);
}

// A lane's row for `load_transposed` or `store_transposed`, in a slice of 16 lines. `warp` counts in its warpgroup.
__device__ __forceinline__ unsigned transposed_place(int slice, int warp, int lane) {
    return (16 * slice + lane / 16 * 8 + lane % 8) * LINE_BYTES + ((2 * warp + lane / 8 % 2) ^ lane % 8) * 16;
}

// Around products, whose sums the compiler takes to be ready as soon as they are issued.
template <int COUNT>
__device__ __forceinline__ void keep_all_in_order(float (&sums)[COUNT]) {
#pragma unroll
    for (float& sum : sums) keep_in_order(sum);
}

// A thread's place in a warpgroup. In a square, a line holds one column of the warpgroup's sums.
struct Warpgroup {
    const int number, warp, lane;

    // Of one of the thread's sums.
    __device__ int row(int at = 0) const { return 16 * warp | lane >> 2 | (at & 2) << 2; }
    __device__ int column(int at = 0) const { return (lane & 3) << 1 | at / 4 * 8 | at % 2; }

    __device__ bool leads() const { return warp == 0 && lane == 0; }
    __device__ unsigned place_in_square(int slice) const { return transposed_place(slice, warp, lane); }

    __device__ void get(unsigned (&pairs)[16], unsigned square) const {
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) load_transposed(&pairs[4 * slice], square + place_in_square(slice));
    }

    __device__ void put(unsigned square, const unsigned (&pairs)[16]) const {
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) store_transposed(square + place_in_square(slice), &pairs[4 * slice]);
    }

    __device__ void put(unsigned square, const float (&sums)[32]) const {
        unsigned pairs[16];
        round_to_pairs(pairs, sums);
        put(square, pairs);
    }

    template <typename AnyRing>
    __device__ void give_back(const AnyRing& stage) const {
        __syncwarp();
        if (lane == 0) arrive(stage.emptied());
    }
};

// Products that are a whole square deep. They are left running.

template <bool TRANSPOSES_LEFT, bool TRANSPOSES_RIGHT, int SUMS>
__device__ __forceinline__ void multiply_squares(float (&sums)[SUMS], unsigned left, unsigned right, bool adds) {
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
        multiply<TRANSPOSES_LEFT, TRANSPOSES_RIGHT>(
            sums, described<TRANSPOSES_LEFT>(left, slice), described<TRANSPOSES_RIGHT>(right, slice), adds || slice);
    }
}

template <bool TRANSPOSES_RIGHT, int SUMS>
__device__ __forceinline__ void multiply_pairs(
    float (&sums)[SUMS], const unsigned (&left)[16], unsigned right, bool adds) {
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
        multiply<TRANSPOSES_RIGHT>(sums, &left[4 * slice], described<TRANSPOSES_RIGHT>(right, slice), adds || slice);
    }
}

template <typename... Sums>
__device__ __forceinline__ void finish_products(Sums&... sums) {
    wait_for_products<0>();
    (keep_all_in_order(sums), ...);
}
