// The words that streams carry, and the integer functions that layers finish their results with.
#ifndef STREAM_TYPES_H
#define STREAM_TYPES_H

#include <stdint.h>

#include <ap_axi_sdata.h>
#include <ap_int.h>
#include <hls_stream.h>

// In hardware a layer's loop never ends, so its pipeline doesn't drain between frames. In C simulation the processes
// run one after another, each for a frame.
#if defined(__SYNTHESIS__)
#define EACH_PASS(CYCLES) for (;;)
#elif !defined(EACH_PASS)
#define EACH_PASS(CYCLES) for (int cycle = 0; cycle < CYCLES; cycle++)
#endif

namespace streaming {

// Numbers pass between functions in this type. Products and the results of steps are narrowed to the bits they need.
typedef long long wide_t;

template <int BITS>
wide_t narrowed(wide_t x) {
#pragma HLS inline
    return ap_int<BITS>(x).to_int64();
}

// -1 or 1, in one bit.
struct Bipolar {
    static const int width = 1;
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

// An element from its bits, which may have others above them.
template <class T>
T decoded(wide_t bits) {
#pragma HLS inline
    return T(bits);
}

template <>
inline Bipolar decoded<Bipolar>(wide_t bits) {
#pragma HLS inline
    return Bipolar(bits & 1);
}

template <class T>
uint64_t encoded(T x) {
#pragma HLS inline
    return x.to_int64();
}

inline uint64_t encoded(Bipolar x) {
#pragma HLS inline
    return x.bit.to_int64();
}

// The weights of one cycle. Each chunk is read from its memory once, and the lanes take their bits from it.
template <class T, int PER_CHUNK, int CHUNKS>
struct Weights {
    uint64_t chunks[CHUNKS];

    template <class Stored>
    explicit Weights(const Stored (&word)[CHUNKS]) {
#pragma HLS inline
#pragma HLS array_partition variable=chunks type=complete dim=1
        for (int i = 0; i < CHUNKS; i++) {
#pragma HLS unroll
            chunks[i] = word[i];
        }
    }

    T operator[](int lane) const { return decoded<T>(chunks[lane / PER_CHUNK] >> lane % PER_CHUNK * T::width); }
};

template <class W, class Beat>
W from_beat(const Beat &beat) {
#pragma HLS inline
    const int BITS = W::Element::width;
    W word;
    for (int i = 0; i < W::LANES; i++) {
#pragma HLS unroll
        word.lane[i] = decoded<typename W::Element>(beat.data.range(i * BITS + BITS - 1, i * BITS).to_uint64());
    }
    return word;
}

// The last word of a packet keeps only `last_bytes`.
template <class Beat, class W>
Beat to_beat(const W &word, bool last, int last_bytes) {
#pragma HLS inline
    const int BITS = W::Element::width, BYTES = W::LANES * BITS / 8;
    Beat beat;
    beat.data = 0;
    beat.keep = 0;
    for (int i = 0; i < W::LANES; i++) {
#pragma HLS unroll
        beat.data.range(i * BITS + BITS - 1, i * BITS) = encoded(word.lane[i]);
    }
    for (int i = 0; i < BYTES; i++) {
#pragma HLS unroll
        beat.keep[i] = !last || i < last_bytes;
    }
    beat.strb = beat.keep;
    beat.last = last;
    return beat;
}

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

template <int X_BITS, int FACTOR_BITS>
wide_t times(wide_t x, wide_t factor) {
#pragma HLS inline
    return (ap_int<X_BITS>(x) * ap_int<FACTOR_BITS>(factor)).to_int64();
}

// x / 2^shift, with ties up.
template <int BITS>
wide_t rounded(const ap_int<BITS> &x, int shift) {
#pragma HLS inline
    const int halves = Minimum::of(shift, BITS) - 1;
    return shift ? (ap_int<BITS>(x >> halves).to_int64() + 1) >> 1 : x.to_int64();
}

// x * multiplier / 2^shift, with ties up.
template <int X_BITS, int M_BITS>
wide_t scale_up(wide_t x, wide_t multiplier, int shift) {
#pragma HLS inline
    return rounded<X_BITS + M_BITS>(ap_int<X_BITS>(x) * ap_int<M_BITS>(multiplier), shift);
}

// With ties to even, as in ONNX. A tie is what the multiplier's last bit could tip.
template <int X_BITS, int M_BITS>
wide_t scale_even(wide_t x, wide_t multiplier, int shift) {
#pragma HLS inline
    const ap_int<X_BITS> narrow = x, tip = multiplier == INT32_MAX ? 0 : x;
    const ap_int<X_BITS + M_BITS> product = narrow * ap_int<M_BITS>(multiplier);
    const wide_t less = rounded<X_BITS + M_BITS + 1>(product - narrow, shift);
    return less & 1 ? rounded<X_BITS + M_BITS + 1>(product + tip, shift) : less;
}

// As TensorFlow Lite Micro rounds: up after 31 bits of the shift, and away from zero after the rest.
template <int X_BITS, int M_BITS>
wide_t scale_twice(wide_t x, wide_t multiplier, int shift) {
#pragma HLS inline
    const wide_t high = scale_up<X_BITS, M_BITS>(x, multiplier, 31);
    return rounded<X_BITS + 2>(high - (high < 0 && shift > 31), shift - 31);
}

}  // namespace streaming

#endif
