// output[rows, columns] = left[rows, depth] · right[depth, columns], for 16-bit numbers, with sums in fp32.
// With two TERMS, it is the sum of two such products.
//
// One thread has the copy engine fill a ring of stages, and the warpgroups multiply what is in them. A block takes
// many tiles, so the stages of the next are filled while the last is stored. The engine reads zeros past an edge and
// writes nothing there. launching.py defines the other names in capitals, and configs.py explains them.

struct Arguments {
    TensorMap left[TERMS], right[TERMS], output;
    int down, across;  // places of a cluster's tiles
    int steps;         // of the whole sum
    int group;         // rows of places that are taken together, to share operands in the L2 cache
};

constexpr int DEPTH = 64;
constexpr int WARPS = 4 * WARPGROUPS, BANDS = ROWS / (64 * WARPGROUPS);  // of 64 rows, for each warpgroup
constexpr int SHARERS = CLUSTER_DOWN * CLUSTER_ACROSS, CLUSTER = SHARERS * PARTS;
constexpr bool SHARES = SHARERS > 1, SPLITS_SUM = PARTS == 2;

// A transposed operand's lines run along the tile's side, so it is loaded in several boxes.
constexpr int RIGHT_LINE_BYTES = RIGHT_IS_TRANSPOSED ? 2 * CHUNK_COLUMNS : LINE_BYTES;
constexpr int LEFT_BYTES = ROWS * LINE_BYTES, RIGHT_BYTES = COLUMNS * LINE_BYTES;
constexpr int STAGE_BYTES = LEFT_BYTES + RIGHT_BYTES;
constexpr int CHUNK_BYTES = 16 * 2 * CHUNK_COLUMNS;

// Shared memory holds the stages, each warp's chunks of the output, and two barriers for each stage.
constexpr int CHUNKS_START = STAGES * STAGE_BYTES;
constexpr int BARRIERS_START = CHUNKS_START + WARPS * CHUNKS * CHUNK_BYTES;
static_assert(BARRIERS_START + 16 * STAGES == SHARED_BYTES);
static_assert(!SPLITS_SUM || ROWS * COLUMNS * 2 <= CHUNKS_START, "half of the partial sums must fit in the stages");
static_assert(TERMS == 1 || TERMS == 2);
static_assert(PARTS == 1 || (SPLITS_SUM && !SHARES));
static_assert(!SPLITS_SUM || !OUTPUT_IS_TRANSPOSED, "half of a warpgroup's warps would have no sums to store");

using Sums = float[BANDS][COLUMNS / 2];
using Stage = Ring<STAGES, 0, STAGE_BYTES, BARRIERS_START>;  // the left operand, and then the right

// This block's share of the work.
struct Tiles {
    const Arguments& given;
    const int rank = blockIdx.x % CLUSTER, part = rank % PARTS;
    const int own_down = rank % CLUSTER_DOWN, own_across = rank / CLUSTER_DOWN % CLUSTER_ACROSS;
    int place = blockIdx.x / CLUSTER;

    __device__ bool has_more() const { return place < given.down * given.across; }
    __device__ void advance() { place += gridDim.x / CLUSTER; }
    __device__ int first_step() const { return part * (given.steps / 2); }
    __device__ int end_step() const { return SPLITS_SUM && part == 0 ? given.steps / 2 : given.steps; }

    __device__ void find(int& row, int& column) const {
        const int top = place / (given.group * given.across) * given.group, within = place - top * given.across;
        const int height = given.down - top < given.group ? given.down - top : given.group;
        const int down = top + within % height, across = within / height;
        row = (down * CLUSTER_DOWN + own_down) * ROWS;
        column = (across * CLUSTER_ACROSS + own_across) * COLUMNS;
    }
};

// COUNT blocks, whose ranks are APART, need the operand. They take turns to load it, and this one is number `own`.
template <int BYTES, int LINE, bool IS_TRANSPOSED, int COUNT, int APART>
__device__ __forceinline__ void load_operand(
    unsigned target, const TensorMap& map, int start, int step, unsigned barrier, int own) {
    if (step % COUNT != own) return;
    constexpr int RANKS = ((1 << COUNT * APART) - 1) / ((1 << APART) - 1);
#pragma unroll
    for (int box = 0; box < (IS_TRANSPOSED ? BYTES / (DEPTH * LINE) : 1); ++box) {
        const int x = IS_TRANSPOSED ? start + LINE / 2 * box : step * DEPTH, y = IS_TRANSPOSED ? step * DEPTH : start;
        if constexpr (COUNT > 1) {
            const int first = blockIdx.x % CLUSTER - own * APART;
            load_box_for_blocks(target + box * DEPTH * LINE, map, x, y, barrier, RANKS << first);
        } else {
            load_box(target + box * DEPTH * LINE, map, x, y, barrier);
        }
    }
}

__device__ __forceinline__ void fill_stages(const Arguments& given) {
    Stage stage;
    for (Tiles tiles{given}; tiles.has_more(); tiles.advance()) {
        int row, column;
        tiles.find(row, column);
        for (int step = tiles.first_step(); step < tiles.end_step(); ++step, stage.advance()) {
            const int term = TERMS == 2 && step >= given.steps / 2, within = step - term * (given.steps / 2);
            stage.begin_filling(STAGE_BYTES);
            load_operand<LEFT_BYTES, LINE_BYTES, LEFT_IS_TRANSPOSED, CLUSTER_ACROSS, CLUSTER_DOWN>(
                stage.start(), given.left[term], row, within, stage.filled(), tiles.own_across);
            load_operand<RIGHT_BYTES, RIGHT_LINE_BYTES, RIGHT_IS_TRANSPOSED, CLUSTER_DOWN, 1>(
                stage.start() + LEFT_BYTES, given.right[term], column, within, stage.filled(), tiles.own_down);
        }
    }
    // The block must not end while others still arrive at its barriers.
    for (int left = SHARES ? STAGES : 0; left > 0; --left, stage.advance()) stage.wait_until_emptied();
}

// To every block that shares. If only those that write here were told, one could get a whole ring ahead.
__device__ __forceinline__ void give_back(const Stage& stage, int lane) {
    if (lane < SHARERS) arrive(SHARES ? in_block(stage.emptied(), lane) : stage.emptied());
}

__device__ __forceinline__ void sum_steps(Sums& sums, Stage& stage, int steps, int warp, int lane) {
    Stage previous = stage;
    for (int step = 0; step < steps; ++step, stage.advance()) {
        stage.wait_until_filled();
        open_products();
#pragma unroll
        for (int slice = 0; slice < DEPTH / 16; ++slice) {
#pragma unroll
            for (int band = 0; band < BANDS; ++band) {
                const unsigned left = stage.start() + (warp / 4 * BANDS + band) * SQUARE_BYTES;
                const auto right = described<RIGHT_IS_TRANSPOSED, RIGHT_LINE_BYTES>(stage.start() + LEFT_BYTES, slice);
                multiply<LEFT_IS_TRANSPOSED, RIGHT_IS_TRANSPOSED>(
                    sums[band], described<LEFT_IS_TRANSPOSED>(left, slice), right, step > 0 || slice > 0);
            }
        }
        close_products();
        wait_for_products<1>();
        if (step > 0) give_back(previous, lane);
        previous = stage;
    }
    wait_for_products<0>();
    give_back(previous, lane);
#pragma unroll
    for (auto& band : sums) keep_all_in_order(band);
}

// Every other warp sends its partial sums to the other part. Returns whether this one has the whole sums.
// A cluster that splits the sum has only one place, so its stages are free.
__device__ __forceinline__ bool add_partners_sums(Sums& sums, int rank, int warp, int lane) {
    constexpr int FOURS = COLUMNS / 8;
    const bool keeps = warp % 2 == rank;
    const unsigned own = shared_memory_start() + (warp / 2 * BANDS * FOURS * 32 + lane) * 16;
    sync_cluster();
    if (!keeps) {
        const unsigned partners = in_block(own, rank ^ 1);
#pragma unroll
        for (int at = 0; at < BANDS * FOURS; ++at) {
            store_four(partners + at * 32 * 16, &sums[at / FOURS][at % FOURS * 4]);
        }
    }
    sync_cluster();
    if (keeps) {
#pragma unroll
        for (int at = 0; at < BANDS * FOURS; ++at) {
            float four[4];
            load_four(four, own + at * 32 * 16);
#pragma unroll
            for (int one = 0; one < 4; ++one) sums[at / FOURS][at % FOURS * 4 + one] += four[one];
        }
    }
    return keeps;
}

// Each warp stores its own 16 rows of a band, through a ring of chunks, so none waits for another.
__device__ __forceinline__ void store_band(
    const float (&sum)[COLUMNS / 2], const TensorMap& map, int row, int column, int& chunk, int warp, int lane) {
#pragma unroll
    for (int first = 0; first < COLUMNS; first += CHUNK_COLUMNS, chunk = chunk + 1 == CHUNKS ? 0 : chunk + 1) {
        const unsigned buffer = shared_memory_start() + CHUNKS_START + (warp * CHUNKS + chunk) * CHUNK_BYTES;
        if (lane == 0) wait_for_stores<CHUNKS - 1>();
        __syncwarp();
#pragma unroll
        for (int within = 0; within < CHUNK_COLUMNS; within += 16) {
            const unsigned plain = 2 * (lane % 16 * CHUNK_COLUMNS + within + lane / 16 * 8);
            const unsigned swizzled = plain ^ (plain / 128 % (CHUNK_COLUMNS / 8) * 16);
            unsigned pairs[4];
            round_to_pairs(pairs, &sum[(first + within) / 2]);
            store_matrices(buffer + swizzled, pairs);
        }
        order_before_engine();
        __syncwarp();
        if (lane == 0) store_box(map, column + first, row, buffer);
    }
}

// The output's memory runs along the rows, so a band's 64 are a line, and its warpgroup stores them together.
__device__ __forceinline__ void store_transposed_band(
    const float (&sum)[COLUMNS / 2], const TensorMap& map, int row, int column, int& chunk, int warp, int lane) {
    const bool leads = warp % 4 == 0 && lane == 0;
#pragma unroll
    for (int first = 0; first < COLUMNS; first += CHUNK_COLUMNS, chunk = chunk + 1 == CHUNKS ? 0 : chunk + 1) {
        const unsigned buffer = shared_memory_start() + CHUNKS_START + (warp / 4 * CHUNKS + chunk) * 4 * CHUNK_BYTES;
        if (leads) wait_for_stores<CHUNKS - 1>();
        sync_warpgroup(warp / 4);
#pragma unroll
        for (int within = 0; within < CHUNK_COLUMNS; within += 16) {
            unsigned pairs[4];
            round_to_pairs(pairs, &sum[(first + within) / 2]);
            store_transposed(buffer + transposed_place(within / 16, warp % 4, lane), pairs);
        }
        order_before_engine();
        sync_warpgroup(warp / 4);
        if (leads) store_box(map, row, column + first, buffer);
    }
}

__device__ __forceinline__ void multiply_tiles(const Arguments& given, int warp, int lane) {
    Stage stage;
    int chunk = 0;
    for (Tiles tiles{given}; tiles.has_more(); tiles.advance()) {
        int row, column;
        tiles.find(row, column);
        Sums sums;
        sum_steps(sums, stage, tiles.end_step() - tiles.first_step(), warp, lane);
        if (SPLITS_SUM && !add_partners_sums(sums, tiles.rank, warp, lane)) break;
#pragma unroll
        for (int band = 0; band < BANDS; ++band) {
            const int top = row + (warp / 4 * BANDS + band) * 64;
            if constexpr (OUTPUT_IS_TRANSPOSED) {
                store_transposed_band(sums[band], given.output, top, column, chunk, warp, lane);
            } else {
                store_band(sums[band], given.output, top + warp % 4 * 16, column, chunk, warp, lane);
            }
        }
        if (SPLITS_SUM) break;
    }
    if (lane == 0) wait_for_stores<0>();
}

extern "C" __global__ void
#if CLUSTER_DOWN * CLUSTER_ACROSS * PARTS > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
__launch_bounds__(32 * WARPS + 128, 1) einsum_matmul(const __grid_constant__ Arguments given) {
    const int warp = of_first_lane(threadIdx.x / 32), lane = threadIdx.x % 32;
    if (warp == WARPS && lane == 0) {
        for (const TensorMap& map : given.left) prefetch_map(map);
        for (const TensorMap& map : given.right) prefetch_map(map);
        prefetch_map(given.output);
    }
    Stage::make_barriers(SHARERS * WARPS);
    __syncthreads();
    if (SHARES) meet_cluster();

    if (warp < WARPS) {
        grow_registers<WARPGROUPS == 2 ? 232 : 160>();
        multiply_tiles(given, warp, lane);
    } else {
        shrink_registers<WARPGROUPS == 2 ? 40 : 32>();
        if (warp == WARPS && lane == 0) fill_stages(given);
        __syncwarp();
        if (SPLITS_SUM) {  // as in add_partners_sums
            sync_cluster();
            sync_cluster();
        }
    }
}
