// y[n, c, h, w] = x[n, c, h + direction * shifts[c, 0], w + direction * shifts[c, 1]], and zero outside.
//
// It includes no header, so NVRTC needs no toolkit. These are defined when it is compiled:
//   ELEMENT  an unsigned type as wide as x's, since values are only moved
//   SHIFT    the type of the shifts
//   INDEX    int, or long long where offsets need it
//   THREADS  in a block
//   ITEMS    that each thread moves

typedef INDEX Index;
typedef unsigned INDEX Count;  // divides in fewer instructions

struct Arguments {
    const ELEMENT* x;
    const SHIFT* shifts;
    ELEMENT* y;
    long long items, channels, height, width;
    long long x_strides[4], shift_strides[2];
    long long direction;
};

struct alignas(16) Vector {
    unsigned words[4];
};

// Where an item of y comes from. An item is `length` elements of a row.
struct Origin {
    Index image, channel, row, column;
};

static __device__ __forceinline__ Index bounded(long long shift, long long size) {
    return (Index)(shift < -size ? -size : shift > size ? size : shift);
}

static __device__ __forceinline__ Origin origin_of(const Arguments& given, Count item, int length) {
    const Count across = (Count)given.width / length, height = given.height, channels = given.channels;
    const Count line = item / across, plane = line / height;
    Origin origin;
    origin.image = plane / channels;
    origin.channel = plane % channels;
    const SHIFT* pair = given.shifts + origin.channel * given.shift_strides[0];
    const Index down = bounded(pair[0], given.height), along = bounded(pair[given.shift_strides[1]], given.width);
    origin.row = (Index)(line % height) + (Index)given.direction * down;
    origin.column = (Index)(item % across) * length + (Index)given.direction * along;
    return origin;
}

static __device__ __forceinline__ const ELEMENT* row_of(const Arguments& given, const Origin& origin) {
    const long long* strides = given.x_strides;
    return given.x + (origin.image * (Count)strides[0] + origin.channel * (Count)strides[1] +
                      origin.row * (Count)strides[2]);
}

static __device__ __forceinline__ Count item_of(int turn) {
    return ((Count)blockIdx.x * ITEMS + turn) * THREADS + threadIdx.x;
}

// Threads past the end load the last item again, so that no branch keeps a thread's loads from being in flight together.
static __device__ __forceinline__ Count loaded_item(const Arguments& given, int turn) {
    return item_of(turn) < (Count)given.items ? item_of(turn) : (Count)given.items - 1;
}

// The 16 bytes from `skipped` on, of two vectors. Indexing registers by a variable would put them in memory.
static __device__ __forceinline__ Vector realigned(const Vector& first, const Vector& second, unsigned skipped) {
    unsigned words[8];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = first.words[i], words[i + 4] = second.words[i];
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = skipped & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = skipped & 4 ? words[i + 1] : words[i];
    Vector result;
#pragma unroll
    for (int i = 0; i < 4; ++i) result.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * (skipped & 3));
    return result;
}

// For rows that are contiguous, aligned and a whole number of vectors long. Each of the two vectors that a shifted
// one straddles is then wholly inside its row or outside it. A neighbour loads the second too, so it is a cache hit.
extern "C" __global__ void __launch_bounds__(THREADS) shift_vectors(const Arguments given) {
    constexpr int LENGTH = sizeof(Vector) / sizeof(ELEMENT);
    Origin origins[ITEMS];
#pragma unroll
    for (int turn = 0; turn < ITEMS; ++turn) origins[turn] = origin_of(given, loaded_item(given, turn), LENGTH);

    Vector first[ITEMS] = {}, second[ITEMS] = {};
#pragma unroll
    for (int turn = 0; turn < ITEMS; ++turn) {
        const Origin& origin = origins[turn];
        const Index start = origin.column & -LENGTH;
        const bool has_row = (Count)origin.row < (Count)given.height;
        const bool straddles = start != origin.column;
        const Vector* vectors = (const Vector*)(row_of(given, origin) + start);
        if (has_row & ((Count)start < (Count)given.width)) first[turn] = vectors[0];
        if (has_row & straddles & ((Count)(start + LENGTH) < (Count)given.width)) second[turn] = vectors[1];
    }
#pragma unroll
    for (int turn = 0; turn < ITEMS; ++turn) {
        const unsigned skipped = (origins[turn].column & (LENGTH - 1)) * sizeof(ELEMENT);
        const Vector result = realigned(first[turn], second[turn], skipped);
        if (item_of(turn) < (Count)given.items) ((Vector*)given.y)[item_of(turn)] = result;
    }
}

// For any width and strides.
extern "C" __global__ void __launch_bounds__(THREADS) shift_elements(const Arguments given) {
    ELEMENT values[ITEMS] = {};
#pragma unroll
    for (int turn = 0; turn < ITEMS; ++turn) {
        const Origin origin = origin_of(given, loaded_item(given, turn), 1);
        if (((Count)origin.row < (Count)given.height) & ((Count)origin.column < (Count)given.width)) {
            values[turn] = row_of(given, origin)[origin.column * (Index)given.x_strides[3]];
        }
    }
#pragma unroll
    for (int turn = 0; turn < ITEMS; ++turn) {
        if (item_of(turn) < (Count)given.items) given.y[item_of(turn)] = values[turn];
    }
}
