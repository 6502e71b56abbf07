// The words that streams carry, and the integer functions that layers finish their results with.
#ifndef STREAM_TYPES_H
#define STREAM_TYPES_H

#include <stdint.h>

#include <ap_int.h>
#include <hls_stream.h>

// Marks the end of one pass of a pipelined loop. Only the cycle-counting simulator gives it a meaning.
#ifndef END_OF_CYCLE
#define END_OF_CYCLE()
#endif

namespace streaming {

// Arithmetic is written in this type. Synthesis keeps only the bits that its operands and results can have.
typedef long long wide_t;

// -1 or 1, in one bit.
struct Bipolar {
    ap_uint<1> bit;

    Bipolar() {}
    explicit Bipolar(wide_t x) : bit(x > 0) {}
    wide_t to_int64() const { return 2 * wide_t(bit.to_int64()) - 1; }
};

// Consecutive elements of a tensor. The first is in the lowest bits.
template <class T, int N>
struct Word {
    typedef T Element;
    static const int LANES = N;

    T lane[N];

    wide_t get(int index) const { return lane[index].to_int64(); }
    void set(int index, wide_t x) { lane[index] = T(x); }
};

// The same numbers in another element type.
template <class To, class From>
To converted(const From &from) {
#pragma HLS inline
    To to;
    for (int i = 0; i < To::LANES; i++) {
#pragma HLS unroll
        to.set(i, from.get(i));
    }
    return to;
}

// Counts up to COUNT - 1 and round again. Returns true when it goes round.
template <int COUNT>
bool advance(int &counter) {
#pragma HLS inline
    const bool last = counter == COUNT - 1;
    counter = last ? 0 : counter + 1;
    return last;
}

template <class X, class W>
wide_t product(X x, W weight) {
#pragma HLS inline
    return wide_t(x.to_int64()) * wide_t(weight.to_int64());
}

// An XNOR, so that sums are population counts. The layer's stage turns a count into the signed sum.
inline wide_t product(Bipolar x, Bipolar weight) {
#pragma HLS inline
    return x.bit.to_int64() == weight.bit.to_int64();
}

struct Add {
    static wide_t of(wide_t a, wide_t b) { return a + b; }
};
struct Subtract {
    static wide_t of(wide_t a, wide_t b) { return a - b; }
};
struct Multiply {
    static wide_t of(wide_t a, wide_t b) { return a * b; }
};
struct Maximum {
    static wide_t of(wide_t a, wide_t b) { return a < b ? b : a; }
};
struct Minimum {
    static wide_t of(wide_t a, wide_t b) { return b < a ? b : a; }
};

inline wide_t clamp(wide_t x, wide_t low, wide_t high) {
#pragma HLS inline
    return x < low ? low : x > high ? high : x;
}

// How many of 2^BITS - 1 sorted thresholds x reaches. Each comparison decides one bit.
template <int BITS, class T>
wide_t count_reached(wide_t x, const T (&thresholds)[(1 << BITS) - 1]) {
#pragma HLS inline
    int count = 0;
    for (int bit = BITS - 1; bit >= 0; bit--) {
#pragma HLS unroll
        count |= (x >= wide_t(thresholds[count + (1 << bit) - 1])) << bit;
    }
    return count;
}

// x * multiplier * 2^(shift - 31), rounded twice, as TensorFlow Lite Micro does it.
inline wide_t requantize(wide_t x, int32_t multiplier, int shift) {
#pragma HLS inline
    const int left = shift > 0 ? shift : 0, right = shift > 0 ? 0 : -shift;
    const wide_t raised = left ? clamp(x * (wide_t(1) << left), INT32_MIN, INT32_MAX) : x;
    const wide_t high = (raised * multiplier + (wide_t(1) << 30)) >> 31;
    return (high + (wide_t(1) << right >> 1) - (high < 0 && right > 0)) >> right;
}

// The same for the sums of 16-bit layers: the multiplier keeps 16 bits, and the result is rounded once.
inline wide_t requantize_wide(wide_t x, int32_t multiplier, int shift) {
#pragma HLS inline
    const wide_t narrowed = Minimum::of((wide_t(multiplier) + (1 << 15)) >> 16, INT16_MAX);
    return (x * narrowed + (wide_t(1) << (15 - shift) >> 1)) >> (15 - shift);
}

// The same with the whole multiplier, rounded once, with ties up. A long sum is multiplied in two parts.
inline wide_t requantize_once(wide_t x, wide_t multiplier, int shift) {
#pragma HLS inline
    if (shift > 0) {
        return (clamp(x, INT32_MIN, INT32_MAX) * multiplier + (wide_t(1) << (31 - shift) >> 1)) >> (31 - shift);
    }
    const wide_t product = (x >> 16) * multiplier + (((x & 0xFFFF) * multiplier) >> 16);
    return (product + (wide_t(1) << (14 - shift))) >> (15 - shift);
}

// With ties to even, as in ONNX. A tie is what the multiplier's last bit could tip.
inline wide_t requantize_even(wide_t x, wide_t multiplier, int shift) {
#pragma HLS inline
    const wide_t less = requantize_once(x, multiplier - 1, shift);
    return less & 1 ? requantize_once(x, Minimum::of(multiplier + 1, INT32_MAX), shift) : less;
}

// With ties away from zero.
inline wide_t rounding_divide(wide_t x, wide_t divisor) {
#pragma HLS inline
    return (x < 0 ? x - divisor / 2 : x + divisor / 2) / divisor;
}

}  // namespace streaming

#endif
