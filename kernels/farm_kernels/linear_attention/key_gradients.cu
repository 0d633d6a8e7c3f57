// The gradients of chunk_gradients.py, for bf16, with both forms of decay.py.
//
// A block stays for many chunks, and one thread has the copy engine load ahead for it, so memory is never idle while
// a tile is worked out. Each of two warpgroups takes a tile of 64 keys by 64 tokens. cuda_gradients.py defines the rest.

struct Arguments {
    TensorMap q, k, g, dq, dk, dg, v, d_output, states, state_gradients;
    int heads, key_size, value_size, chunks, state_width, items;
    float scale;
};

constexpr int CHUNK = 64, WARPS = 8;
constexpr float LOG2_E = 1.442695041f;

// A stage has v and the output's gradient, and then a state and its gradient for each warpgroup. After those for all
// values comes one with q, k and g for each warpgroup. Their gradients are stored through it.
constexpr int STAGES = 4, STAGE_BYTES = 6 * SQUARE_BYTES;
constexpr int ONES_START = STAGES * STAGE_BYTES;  // two triangles, by which products sum over tokens
constexpr int SCORES_START = ONES_START + 2 * SQUARE_BYTES, DIAGONALS_START = SCORES_START + 2 * SQUARE_BYTES;
constexpr int BARRIERS_START = DIAGONALS_START + 2 * 4 * CHUNK;
static_assert(BARRIERS_START + 16 * STAGES == SHARED_BYTES);

using Stage = Ring<STAGES, 0, STAGE_BYTES, BARRIERS_START>;
using Tile = float[32];      // at 4j + 2a + b: the lane's row, plus 8a, and its column, plus 8j + b
using Pairs = unsigned[16];  // the same, rounded

// Two blocks of keys, of one head in one chunk. Items that read the same values are neighbours.
struct Item {
    int number, head, sequence, offset, keys[2];

    __device__ Item(const Arguments& given, int item) {
        const int pairs = (given.key_size + 127) / 128, slot = item / pairs / given.heads;
        number = item / pairs;
        head = number % given.heads;
        sequence = slot / given.chunks;
        offset = slot % given.chunks * CHUNK;
        const int turn = item / gridDim.x % 2;  // so that the warpgroups take turns at a lone block of keys
        keys[0] = item % pairs * 128 + 64 * turn;
        keys[1] = keys[0] ^ 64;
    }
};

__device__ __forceinline__ void fill_stages(const Arguments& given) {
    Stage stage;
    for (int at = blockIdx.x; at < given.items; at += gridDim.x, stage.advance()) {
        const Item item(given, at);
        const int tiles = (item.keys[0] < given.key_size) + (item.keys[1] < given.key_size);
        auto load_tokens = [&](int square, const TensorMap& map, int column) {
            const unsigned target = stage.start() + square * SQUARE_BYTES;
            load_box(target, map, column, item.head, item.offset, item.sequence, stage.filled());
        };
        for (int value = 0; value < given.value_size; value += 64, stage.advance()) {
            auto load_state = [&](int square, const TensorMap& map, int key) {
                const unsigned target = stage.start() + square * SQUARE_BYTES;
                const int panel = value / given.state_width;
                load_box(target, map, value - panel * given.state_width, key, panel, item.number, stage.filled());
            };
            stage.begin_filling((2 + 2 * tiles) * SQUARE_BYTES);
            load_tokens(0, given.v, value);
            load_tokens(1, given.d_output, value);
#pragma unroll
            for (int own = 0; own < 2; ++own) {
                if (item.keys[own] >= given.key_size) continue;
                load_state(2 + 2 * own, given.states, item.keys[own]);
                load_state(3 + 2 * own, given.state_gradients, item.keys[own]);
            }
        }
        stage.begin_filling(3 * tiles * SQUARE_BYTES);
#pragma unroll
        for (int own = 0; own < 2; ++own) {
            if (item.keys[own] >= given.key_size) continue;
            load_tokens(3 * own, given.q, item.keys[own]);
            load_tokens(3 * own + 1, given.k, item.keys[own]);
            load_tokens(3 * own + 2, given.g, item.keys[own]);
        }
    }
}

// In the first, a line has ones from its own number on. In the second, it has them before that.
__device__ __forceinline__ unsigned ones(int triangle) {
    return shared_memory_start() + ONES_START + triangle * SQUARE_BYTES;
}

__device__ __forceinline__ void make_ones(const Warpgroup& own) {
    Tile triangle;
#pragma unroll
    for (int at = 0; at < 32; ++at) triangle[at] = (own.row(at) >= own.column(at)) == (own.number == 0);
    own.put(ones(own.number), triangle);
    order_before_engine();
}

// A warpgroup's work on one tile, in the order of its functions. The names are those of chunk_gradients.py.
struct Gradients {
    const Arguments& given;
    const Warpgroup& own;
    Tile scores, dq, dk, exponents, ending;  // once centred, the exponents are to base 2
    Pairs masked_scores, late_q, early_k, leaving;
    float passing[2], half_total[2];  // of the lane's two keys

    __device__ unsigned own_scores() const { return shared_memory_start() + SCORES_START + own.number * SQUARE_BYTES; }
    __device__ unsigned diagonal(int token) const {
        return shared_memory_start() + DIAGONALS_START + 4 * (own.number * CHUNK + token);
    }

    __device__ void sum_over_values(Stage& stage) {
        passing[0] = passing[1] = 0;
        for (int value = 0; value < given.value_size; value += 64, stage.advance()) {
            const unsigned v = stage.start(), d_output = v + SQUARE_BYTES;
            const unsigned state = v + (2 + 2 * own.number) * SQUARE_BYTES;
            stage.wait_until_filled();
            open_products();
            multiply_squares<false, false>(scores, d_output, v, value > 0);
            multiply_squares<false, false>(dq, state, d_output, value > 0);
            multiply_squares<false, false>(dk, state + SQUARE_BYTES, v, value > 0);
            close_products();
            add_passing(state);
            order_before_engine();
            finish_products(scores, dq, dk);
            own.give_back(stage);
        }
#pragma unroll
        for (float& sum : passing) {
            sum += of_lane(sum, own.lane ^ 1);
            sum += of_lane(sum, own.lane ^ 2);
        }
    }

    // Four lanes share a line, in any order, since both squares are swizzled alike.
    __device__ void add_passing(unsigned state) {
#pragma unroll
        for (int part = 0; part < 4; ++part) {
            const unsigned place = state + own.row(part & 2) * LINE_BYTES + (own.lane % 8 ^ part % 2 * 4) * 16;
            unsigned states[4], gradients[4];
            load_four(states, place);
            load_four(gradients, place + SQUARE_BYTES);
#pragma unroll
            for (int at = 0; at < 8; ++at) passing[part / 2] += number_in(states, at) * number_in(gradients, at);
        }
    }

    // In the scores' square, a line is an earlier token. Returns whether the gates are mild.
    __device__ bool share_scores_and_sum_gates(unsigned g) {
        open_products();
        multiply_squares<true, true>(exponents, g, ones(0), false);
        close_products();
        Tile masked;
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            const float score = scores[at] * given.scale;
            if (own.row(at) == own.column(at)) store_one(diagonal(own.row(at)), score);
            masked[at] = own.row(at) > own.column(at) ? score : 0;
        }
        round_to_pairs(masked_scores, masked);
        own.put(own_scores(), masked_scores);
        order_before_engine();
        finish_products(exponents);
#pragma unroll
        for (int key = 0; key < 2; ++key) half_total[key] = of_lane(exponents[29 + 2 * key], own.lane | 3) / 2;
        return holds_in_warpgroup(own.number, half_total[0] > -LARGEST_EXPONENT && half_total[1] > -LARGEST_EXPONENT);
    }

    // The fast form.

    __device__ void decay_operands(unsigned q, unsigned k) {
        own.get(late_q, q);
        own.get(early_k, k);
#pragma unroll
        for (int pair = 0; pair < 16; ++pair) {
            const int low = 2 * pair, high = low + 1;
            const float half_decay = power_of_2(half_total[pair % 2] * LOG2_E);
            for (int at = low; at <= high; ++at) {
                exponents[at] = (exponents[at] - half_total[pair % 2]) * LOG2_E;
                dq[at] *= half_decay * given.scale;
                dk[at] *= half_decay;
            }
            late_q[pair] = rounded_pair(low_of(late_q[pair]) * power_of_2(exponents[low]),
                                        high_of(late_q[pair]) * power_of_2(exponents[high]));
            early_k[pair] = rounded_pair(low_of(early_k[pair]) * power_of_2(-exponents[low]),
                                         high_of(early_k[pair]) * power_of_2(-exponents[high]));
            leaving[pair] = rounded_pair(low_of(early_k[pair]) * dk[low], high_of(early_k[pair]) * dk[high]);
        }
    }

    __device__ void add_pairs_inside() {
        Tile inside;
        keep_all_in_order(dq);
        open_products();
        multiply_pairs<true>(dq, early_k, own_scores(), true);
        multiply_pairs<false>(inside, late_q, own_scores(), false);
        close_products();
        finish_products(dq, inside);
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            ending[at] = number_in(late_q, at) * dq[at] - number_in(early_k, at) * inside[at];
            dk[at] += inside[at];
            keep_in_order(exponents[at]);  // or their powers would be kept, for which there are no registers
        }
    }

    // The exact form.

    // Σ of the gates that a line of the square chooses for each token, as a factor.
    __device__ void find_decay(Tile& decay, unsigned g, unsigned chosen) const {
        open_products();
        multiply_squares<true, true>(decay, g, chosen, false);
        close_products();
        finish_products(decay);
#pragma unroll
        for (int at = 0; at < 32; ++at) decay[at] = power_of_2(decay[at] * LOG2_E);
    }

    __device__ void decay_at_edges(unsigned q, unsigned k, unsigned g) {
        Pairs loaded;
        Tile decay;
        own.get(loaded, g);
#pragma unroll
        for (int at = 0; at < 32; ++at) decay[at] = number_in(loaded, at) < -1000 ? -1000 : number_in(loaded, at);
        own.put(g, decay);  // as in `finite`
        order_before_engine();
        sync_warpgroup(own.number);
        find_decay(decay, g, ones(0));
        own.get(loaded, q);
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            dq[at] *= decay[at] * given.scale;
            ending[at] = number_in(loaded, at) * dq[at];
        }
        find_decay(decay, g, ones(1));
        own.get(loaded, k);
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            dk[at] *= decay[at];
            decay[at] = number_in(loaded, at) * dk[at];
        }
        round_to_pairs(leaving, decay);
    }

    // What `keep` leaves of the pairs, by a number's row and column, takes the place of the scores.
    template <typename Keep>
    __device__ void share_masked(const Pairs& pairs, Keep keep) const {
        sync_warpgroup(own.number);
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) {
            unsigned kept[4];
#pragma unroll
            for (int pair = 0; pair < 4; ++pair) {
                const int row = own.row(2 * pair), column = own.column(8 * slice + 2 * pair);
                const unsigned mask = (keep(row, column) ? 0xFFFF : 0) | (keep(row, column + 1) ? 0xFFFF0000 : 0);
                kept[pair] = pairs[4 * slice + pair] & mask;
            }
            store_transposed(own_scores() + own.place_in_square(slice), kept);
        }
        order_before_engine();
        sync_warpgroup(own.number);
    }

    __device__ void add_pairs_by_levels(unsigned q, unsigned k, unsigned g) {
        Pairs all_ones;
#pragma unroll
        for (unsigned& pair : all_ones) pair = rounded_pair(1, 1);
#pragma unroll 1
        for (int half = 1; half < CHUNK; half *= 2) {
            Tile decay, gathered;
            Pairs decayed;
            share_masked(all_ones, [=](int token, int gate) {
                return (gate ^ token) < half && (gate <= token) == ((token & half) != 0);
            });
            find_decay(decay, g, own_scores());
#pragma unroll
            for (int slice = 0; slice < 4; ++slice) {
                unsigned queries[4], keys[4];
                float chosen[8];
                load_transposed(queries, q + own.place_in_square(slice));
                load_transposed(keys, k + own.place_in_square(slice));
#pragma unroll
                for (int one = 0; one < 8; ++one) {
                    const int at = 8 * slice + one;
                    chosen[one] = (own.column(at) & half ? number_in(queries, one) : number_in(keys, one)) * decay[at];
                }
                round_to_pairs(queries, chosen);
#pragma unroll
                for (int pair = 0; pair < 4; ++pair) decayed[4 * slice + pair] = queries[pair];
            }
            share_masked(masked_scores, [=](int later, int earlier) { return (later ^ earlier ^ half) < half; });
            open_products();
            multiply_pairs<true>(gathered, decayed, own_scores(), false);
            multiply_pairs<false>(gathered, decayed, own_scores(), true);
            close_products();
            finish_products(gathered);
#pragma unroll
            for (int at = 0; at < 32; ++at) {
                const bool is_later = own.column(at) & half;
                dq[at] = is_later ? dq[at] + gathered[at] * decay[at] : dq[at];
                dk[at] = is_later ? dk[at] : dk[at] + gathered[at] * decay[at];
                ending[at] += (is_later ? gathered[at] : -gathered[at]) * number_in(decayed, at);
            }
        }
#pragma unroll
        for (int at = 0; at < 32; ++at) exponents[at] = 0;
    }

    // Either form ends with these. A warp writes only where it has read.

    __device__ void replace_by_dq_and_dk(unsigned q, unsigned k) {
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) {
            const unsigned place = own.place_in_square(slice);
            unsigned queries[4], keys[4];
            float with_itself[4];
            load_transposed(queries, q + place);
            load_transposed(keys, k + place);
            load_two(with_itself, diagonal(own.column(8 * slice)));
            load_two(with_itself + 2, diagonal(own.column(8 * slice + 4)));
#pragma unroll
            for (int one = 0; one < 8; ++one) {
                const int at = 8 * slice + one;
                const float score = with_itself[one / 4 * 2 + one % 2];
                dq[at] = dq[at] * power_of_2(exponents[at]) + number_in(keys, one) * score;
                dk[at] = dk[at] * power_of_2(-exponents[at]) + number_in(queries, one) * score;
            }
            round_to_pairs(queries, &dq[8 * slice]);
            round_to_pairs(keys, &dk[8 * slice]);
            store_transposed(q + place, queries);
            store_transposed(k + place, keys);
        }
    }

    // `ending` is summed in two parts, which together have 16 bits.
    __device__ void replace_by_dg(unsigned g) {
        Tile dg;
        Pairs leading, rest;
        round_to_pairs(leading, ending);
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            const int key = at / 2 % 2;
            ending[at] -= number_in(leading, at);
            dg[at] = passing[key] * power_of_2(2 * LOG2_E * half_total[key]);
        }
        round_to_pairs(rest, ending);
        keep_all_in_order(dg);
        open_products();
        multiply_pairs<false>(dg, leaving, ones(1), true);
        multiply_pairs<false>(dg, leading, ones(0), true);
        multiply_pairs<false>(dg, rest, ones(0), true);
        close_products();
        finish_products(dg);
        own.put(g, dg);
    }
};

__device__ __forceinline__ void find_gradients(const Arguments& given, const Warpgroup& own) {
    Stage stage;
    for (int at = blockIdx.x; at < given.items; at += gridDim.x, stage.advance()) {
        const Item item(given, at);
        const int key = own.number ? item.keys[1] : item.keys[0];
        if (key >= given.key_size) {
            for (int value = 0; value < given.value_size; value += 64, stage.advance()) {
                stage.wait_until_filled();
                own.give_back(stage);
            }
            stage.wait_until_filled();
            own.give_back(stage);
            continue;
        }
        Gradients tile{given, own};
        tile.sum_over_values(stage);
        const unsigned q = stage.start() + 3 * own.number * SQUARE_BYTES, k = q + SQUARE_BYTES, g = k + SQUARE_BYTES;
        stage.wait_until_filled();
        if (tile.share_scores_and_sum_gates(g)) {
            tile.decay_operands(q, k);
            tile.add_pairs_inside();
        } else {
            tile.decay_at_edges(q, k, g);
            tile.add_pairs_by_levels(q, k, g);
        }
        tile.replace_by_dq_and_dk(q, k);
        tile.replace_by_dg(g);
        order_before_engine();
        sync_warpgroup(own.number);
        if (own.leads()) {
            store_box(given.dq, key, item.head, item.offset, item.sequence, q);
            store_box(given.dk, key, item.head, item.offset, item.sequence, k);
            store_box(given.dg, key, item.head, item.offset, item.sequence, g);
            wait_for_stores<0>();
        }
        own.give_back(stage);
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS + 128, 1)
key_gradients(const __grid_constant__ Arguments given) {
    const int warp = of_first_lane(threadIdx.x / 32), lane = threadIdx.x % 32;
    const Warpgroup own{warp / 4, warp % 4, lane};
    Stage::make_barriers(WARPS);
    if (warp < WARPS) make_ones(own);
    __syncthreads();
    if (warp < WARPS) {
        grow_registers<240>();
        find_gradients(given, own);
    } else {
        shrink_registers<24>();
        if (warp == WARPS && lane == 0) fill_stages(given);
    }
}
