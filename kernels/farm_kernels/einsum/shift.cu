// y[n, c, h, w] = x[n, c, h + direction * shifts[c, 0], w + direction * shifts[c, 1]], and zero outside.
//
// It includes no header, so NVRTC needs no toolkit. These are defined when it is compiled:
//   ELEMENT  an unsigned type as wide as x's, since values are only moved
//   SHIFT    the type of the shifts
//   INDEX    int, or long long where offsets need it
//   THREADS  in a block
//   ITEMS    that each thread moves

typedef INDEX Index;
typedef unsigned INDEX Count;  // so that one comparison checks both ends of an axis

// A division takes longer than moving a vector, so the host works out how to multiply instead.
struct Divisor {
    long long value;
    unsigned factor, bits;
};

struct Arguments {
    const ELEMENT* x;
    const SHIFT* shifts;
    ELEMENT* y;
    long long items, width;
    Divisor across, height, channels;  // `across` is the items in a row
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

static __device__ __forceinline__ Index bounded(SHIFT shift, Index size) {
    return (Index)(shift < -size ? -size : shift > size ? size : shift);
}

// Divides `number`, and returns the remainder.
static __device__ __forceinline__ Index take_digit(Count& number, const Divisor& divisor) {
    const Count whole = number;
    number = sizeof(Count) == 4 ? (__umulhi(whole, divisor.factor) + whole) >> divisor.bits : whole / divisor.value;
    return whole - number * (Count)divisor.value;
}

static __device__ __forceinline__ Origin origin_of(const Arguments& given, Count item, int length) {
    Origin origin;
    origin.column = take_digit(item, given.across) * length;
    origin.row = take_digit(item, given.height);
    origin.channel = take_digit(item, given.channels);
    origin.image = item;
    const SHIFT* pair = given.shifts + origin.channel * given.shift_strides[0];
    origin.row += (Index)given.direction * bounded(pair[0], given.height.value);
    origin.column += (Index)given.direction * bounded(pair[given.shift_strides[1]], given.width);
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
        const bool has_row = (Count)origin.row < (Count)given.height.value;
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
        if (((Count)origin.row < (Count)given.height.value) & ((Count)origin.column < (Count)given.width)) {
            values[turn] = row_of(given, origin)[origin.column * (Index)given.x_strides[3]];
        }
    }
#pragma unroll
    for (int turn = 0; turn < ITEMS; ++turn) {
        if (item_of(turn) < (Count)given.items) given.y[item_of(turn)] = values[turn];
    }
}
