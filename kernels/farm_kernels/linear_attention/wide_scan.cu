// The scan of wide_scan.py, with warpgroups that do not wait for each other, so one multiplies while the other rounds.
//
// Each of two warpgroups holds 64 values by KEYS of the state, and one thread has the copy engine load for both. What a
// chunk needs first has a ring of its own, so that two stages leave time for the loads. cuda_scan.py defines the rest.

struct Arguments {
    TensorMap q, k, decays, scores, v, o, states;
    const float* initial;  // each of these three may be null
    float* final;
    float* span_decays;
    int heads, key_size, value_size, batch, length, span;
    float scale;
};

constexpr int CHUNK = 64, VALUES = 128, WARPS = 8, SQUARES = KEYS / 64, STORED_SQUARES = 3;

// An early stage has q and the chunk's decays, and a late one k, v and the scores.
constexpr int Q_BYTES = HAS_OUTPUT * SQUARES * SQUARE_BYTES, EARLY_BYTES = Q_BYTES + IS_GATED * 1024;
constexpr int V_START = SQUARES * SQUARE_BYTES, SCORES_START = V_START + 2 * SQUARE_BYTES;
constexpr int LATE_BYTES = SCORES_START + HAS_OUTPUT * SQUARE_BYTES;
constexpr int STORED_START = STAGES * (EARLY_BYTES + LATE_BYTES);
constexpr int BARRIERS_START = STORED_START + 2 * STORED_SQUARES * SQUARE_BYTES;
static_assert(BARRIERS_START + 32 * STAGES == SHARED_BYTES);

using Early = Ring<STAGES, 0, EARLY_BYTES, BARRIERS_START>;
using Late = Ring<STAGES, STAGES * EARLY_BYTES, LATE_BYTES, BARRIERS_START + 16 * STAGES>;
using State = float[KEYS / 2];  // at 4j + 2a + b: the lane's value, plus 8a, and its key, plus 8j + b
using Output = float[CHUNK / 2];  // the same, with tokens for keys

// This block's share of the work, as in sequences.py.
struct Span {
    int value, key, part, number, head, sequence, offset, tokens, chunks, first_chunk;

    __device__ Span(const Arguments& given) {
        const int value_blocks = (given.value_size + VALUES - 1) / VALUES;
        const int key_blocks = (given.key_size + KEYS - 1) / KEYS;
        const int spans = (given.length + given.span - 1) / given.span;
        value = blockIdx.x % value_blocks * VALUES;
        part = blockIdx.x / value_blocks % key_blocks;
        key = part * KEYS;
        number = blockIdx.x / value_blocks / key_blocks;
        head = number % given.heads;
        sequence = number / given.heads / spans;
        offset = number / given.heads % spans * given.span;
        tokens = given.length - offset < given.span ? given.length - offset : given.span;
        chunks = (tokens + CHUNK - 1) / CHUNK;
        first_chunk = sequence * ((given.length + CHUNK - 1) / CHUNK) + offset / CHUNK;
    }

    __device__ int chunk_at(int step) const { return REVERSE ? chunks - 1 - step : step; }
};

__device__ __forceinline__ void fill_stages(const Arguments& given, const Span& span) {
    Early early;
    Late late;
    for (int step = 0; step < span.chunks; ++step, early.advance(), late.advance()) {
        const int chunk = span.chunk_at(step);
        auto load_squares = [&](int count, unsigned target, const TensorMap& map, int column, unsigned barrier) {
#pragma unroll 1
            for (int square = 0; square < count; ++square) {
                load_box(target + square * SQUARE_BYTES, map, column + 64 * square, span.head,
                         span.offset + chunk * CHUNK, span.sequence, barrier);
            }
        };
        if (EARLY_BYTES) early.begin_filling(Q_BYTES + IS_GATED * 4 * KEYS);
        if (IS_GATED) {
            const int number = (span.first_chunk + chunk) * given.heads + span.head;
            load_box(early.start() + Q_BYTES, given.decays, span.key, number, early.filled());
        }
        if (HAS_OUTPUT) load_squares(SQUARES, early.start(), given.q, span.key, early.filled());
        late.begin_filling(LATE_BYTES);
        load_squares(2, late.start() + V_START, given.v, span.value, late.filled());
        // The scores count once. For the other blocks of keys, a load past their edge gives zeros.
        if (HAS_OUTPUT) load_squares(1, late.start() + SCORES_START, given.scores, span.key ? CHUNK : 0, late.filled());
        load_squares(SQUARES, late.start(), given.k, span.key, late.filled());
    }
}

// Retention's decay, as in decay.py and retention_steps.py. Its gate is to base 2.
struct Retention {
    float gate, scale;

    __device__ Retention(int head, float scale) : scale(scale) {
        const float x = power_of_2(-5.0f - head);
        gate = -1.442695041f * x * (1 + x * (1 / 2.0f + x * (1 / 3.0f + x * (1 / 4.0f + x / 5))));
    }

    __device__ float at_edge(int token, int tokens, bool from_start) const {
        return from_start ? scale * power_of_2(gate * (token + 1)) : power_of_2(gate * (tokens - 1 - token));
    }
};

// Stores a warpgroup's tiles of [values, 64], through a ring of squares.
struct Storer : Warpgroup {
    int stored = 0;  // the square to store through next

    __device__ void store(const unsigned (&pairs)[16], const TensorMap& map, int x, int y, int z, int w) {
        const int own_square = number * STORED_SQUARES + stored;
        const unsigned square = shared_memory_start() + STORED_START + own_square * SQUARE_BYTES;
        put(square, pairs);
        order_before_engine();
        if (leads()) wait_for_stores<STORED_SQUARES - 2>();  // the next square is then free
        sync_warpgroup(number);
        if (leads()) store_box(map, x, y, z, w, square);
        stored = stored + 1 == STORED_SQUARES ? 0 : stored + 1;
    }
};

// Calls `visit` with each number of the state that is inside it, and its place in a tensor of states.
template <typename Number, typename Visit>
__device__ __forceinline__ void for_state(
    State& state, Number* states, const Arguments& given, const Span& span, const Warpgroup& own, Visit visit) {
    const int key = span.key + own.column(), value = span.value + 64 * own.number + own.row();
    Number* line = states + (static_cast<long long>(span.number) * given.key_size + key) * given.value_size + value;
#pragma unroll
    for (int eight = 0; eight < KEYS / 8; ++eight, line += 8 * given.value_size) {
#pragma unroll
        for (int one = 0; one < 4; ++one) {
            // The size is even, so a pair of keys is inside together.
            if (key + 8 * eight < given.key_size && value + one / 2 * 8 < given.value_size) {
                visit(state[4 * eight + one], line[one % 2 * given.value_size + one / 2 * 8]);
            }
        }
    }
}

// A warpgroup's work on one chunk. Each product is left running.
struct Step {
    const Arguments& given;
    const Span& span;
    Storer& own;
    const Retention& retention;
    const Early& early;
    const Late& late;
    const int chunk;

    __device__ int tokens() const { return span.tokens - chunk * CHUNK < CHUNK ? span.tokens - chunk * CHUNK : CHUNK; }
    __device__ int value() const { return span.value + 64 * own.number; }
    __device__ unsigned v() const { return late.start() + V_START + own.number * SQUARE_BYTES; }

    // o is what the queries read of the state, which then decays. A square is rounded while the last is multiplied.
    __device__ void read_state(State& state, Output& o, unsigned (&rounded)[2][16]) const {
        const float whole_decay = power_of_2(retention.gate * tokens());
#pragma unroll
        for (int square = 0; square < SQUARES; ++square) {
            // Nothing runs at the first. But without that wait, ptxas adds one of its own after each of two squares.
            if (HAS_OUTPUT && square == 0) wait_for_products<0>();
            if (HAS_OUTPUT && square >= 2) wait_for_products<1>();
            float* sums = &state[32 * square];
            unsigned(&pairs)[16] = rounded[square % 2];
            round_to_pairs(pairs, sums);
            if (HAS_OUTPUT) {
                open_products();
                multiply_pairs<false>(o, pairs, early.start() + square * SQUARE_BYTES, square > 0);
                close_products();
            }
            if (KEEPS_STATES) {
                const int number = (span.first_chunk + chunk) * given.heads + span.head;
                own.store(pairs, given.states, 0, span.key + 64 * square, value() / 64, number);
            }
#pragma unroll
            for (int eight = 0; eight < 8; ++eight) {
                float decays[2] = {whole_decay, whole_decay};
                if (IS_GATED) load_two(decays, early.start() + Q_BYTES + 4 * (64 * square + 8 * eight + own.column()));
#pragma unroll
                for (int one = 0; one < 4; ++one) sums[4 * eight + one] *= decays[one % 2];
            }
        }
    }

    // With gates, the queries have their decay in them already.
    __device__ void add_scores(Output& o) const {
        if (!IS_GATED) {
            finish_products(o);
#pragma unroll
            for (int at = 0; at < CHUNK / 2; ++at) {
                o[at] *= retention.at_edge(own.column(at), tokens(), !REVERSE);
            }
            keep_all_in_order(o);
        }
        open_products();
        multiply_squares<true, REVERSE>(o, v(), late.start() + SCORES_START, true);
        close_products();
    }

    // With gates, the keys have theirs. Retention's goes on the values, in `pairs`.
    __device__ void add_to_state(State& state, unsigned (&pairs)[16]) const {
#pragma unroll
        for (int pair = 0; pair < (IS_GATED ? 0 : 16); ++pair) {
            if (pair % 4 == 0) load_transposed(&pairs[pair], v() + own.place_in_square(pair / 4));
            const int token = own.column() + pair / 2 * 8;
            pairs[pair] = rounded_pair(low_of(pairs[pair]) * retention.at_edge(token, tokens(), REVERSE),
                                       high_of(pairs[pair]) * retention.at_edge(token + 1, tokens(), REVERSE));
        }
        keep_all_in_order(state);
        open_products();
        IS_GATED ? multiply_squares<true, true>(state, v(), late.start(), true)
                 : multiply_pairs<true>(state, pairs, late.start(), true);
        close_products();
    }

    __device__ void store_output(const Output& o, unsigned (&pairs)[16]) const {
        round_to_pairs(pairs, o);
        const int sequence = span.part * given.batch + span.sequence;  // each block of keys has an output of its own
        own.store(pairs, given.o, value(), span.head, span.offset + chunk * CHUNK, sequence);
    }

    // Of the key that has this thread's number.
    __device__ float own_decay() const {
        float decays[2];
        load_two(decays, early.start() + Q_BYTES + threadIdx.x % KEYS / 2 * 8);
        return threadIdx.x % 2 ? decays[1] : decays[0];
    }
};

__device__ __forceinline__ void scan(const Arguments& given, const Span& span, Storer own) {
    const Retention retention(span.head, given.scale);
    State state = {};
    if (given.initial) for_state(state, given.initial, given, span, own, [](float& one, float kept) { one = kept; });
    float span_decay = 1;
    Early early;
    Late late;
    for (int taken = 0; taken < span.chunks; ++taken, early.advance(), late.advance()) {
        const Step step{given, span, own, retention, early, late, span.chunk_at(taken)};
        Output o;
        unsigned pairs[2][16];
        if (EARLY_BYTES) early.wait_until_filled();
        step.read_state(state, o, pairs);
        if (IS_GATED && !HAS_OUTPUT) {
            span_decay *= step.own_decay();
            order_before_engine();  // or it might refill the decays while they are being read
            own.give_back(early);
        }
        late.wait_until_filled();
        if (HAS_OUTPUT) step.add_scores(o);
        step.add_to_state(state, pairs[0]);
        if (HAS_OUTPUT) {
            wait_for_products<1>();
            keep_all_in_order(o);
            own.give_back(early);
            step.store_output(o, pairs[1]);
        }
        finish_products(state);
        own.give_back(late);
    }

    if (given.final) for_state(state, given.final, given, span, own, [](float one, float& kept) { kept = one; });
    const int key = span.key + threadIdx.x;
    if (!HAS_OUTPUT && given.span_decays && span.value == 0 && threadIdx.x < KEYS && key < given.key_size) {
        given.span_decays[static_cast<long long>(span.number) * given.key_size + key] =
            IS_GATED ? logf(span_decay) : 0.693147181f * retention.gate * span.tokens;
    }
    if (own.leads()) wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(32 * WARPS + 128, 1) wide_scan(const __grid_constant__ Arguments given) {
    const int warp = of_first_lane(threadIdx.x / 32), lane = threadIdx.x % 32;
    Early::make_barriers(WARPS);
    Late::make_barriers(WARPS);
    __syncthreads();
    if (warp < WARPS) {
        grow_registers<232>();
        scan(given, Span(given), Storer{{warp / 4, warp % 4, lane}});
    } else {
        shrink_registers<40>();
        if (warp == WARPS && lane == 0) fill_stages(given, Span(given));
    }
}
