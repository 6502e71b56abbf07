// The streaming layers that compute. A frame takes L::CYCLES passes of one pipelined loop.
//
// L is the layer's configuration. L::finish(x, fold, lane) is its output stage, for the element of a pixel at
// fold * LANES + lane, and L::weights(word) gives the weights of one cycle.
#ifndef STREAM_ARITHMETIC_H
#define STREAM_ARITHMETIC_H

#include "stream_types.h"

namespace streaming {

template <class L, class Out, class Raw>
Out finished(const Raw &raw, int fold) {
#pragma HLS inline
    Out results;
    for (int pe = 0; pe < Out::LANES; pe++) {
#pragma HLS unroll
        results.set(pe, L::finish(raw.get(pe), fold, pe));
    }
    return results;
}

// Out::LANES (PE) rows of a matrix take In::LANES (SIMD) elements of a vector in each cycle.
template <class L, class In, class Out>
void matrix_vector(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    typedef Word<typename L::Input, In::LANES> Inputs;
    Inputs vector[L::COLUMN_FOLDS];
#pragma HLS aggregate variable=vector compact=bit
    Word<typename L::Raw, Out::LANES> sums;
    int row = 0, column = 0, word = 0;

    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        Inputs x;
        if (row == 0) {
            x = converted<Inputs>(in.read());
            vector[column] = x;
        } else {
            x = vector[column];
        }
        const typename L::WeightWord weights = L::weights(word);
        for (int pe = 0; pe < Out::LANES; pe++) {
#pragma HLS unroll
            wide_t sum = 0;
            for (int simd = 0; simd < In::LANES; simd++) {
#pragma HLS unroll
                sum += product(x.lane[simd], weights[pe * In::LANES + simd]);
            }
            sums.set(pe, column == 0 ? sum : sum + sums.get(pe));
        }
        if (advance<L::COLUMN_FOLDS>(column)) {
            out.write(finished<L, Out>(sums, row));
            advance<L::ROW_FOLDS>(row);
        }
        advance<L::ROW_FOLDS * L::COLUMN_FOLDS>(word);
    }
}

// Combines the terms of a run of pixels in each channel. A word has some channels of one pixel, or whole pixels.
template <class L, class Operation, class Term, class In, class Out>
void per_channel(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    typedef Word<typename L::Raw, Out::LANES> Sums;
    Sums partial[L::FOLDS];
#pragma HLS aggregate variable=partial compact=bit
    // A sum is needed again only L::FOLDS passes later. If that is too soon for a RAM, the sums go round in registers.
    const int DISTANCE = L::FOLDS, IN_REGISTERS = DISTANCE < 8 ? DISTANCE : 1;
    Sums recent[IN_REGISTERS];
#pragma HLS array_partition variable=recent type=complete dim=1
    int step = 0, fold = 0, word = 0;

    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
#pragma HLS dependence variable=partial type=inter direction=RAW distance=DISTANCE dependent=true
        const Term term(word);
        const Word<typename L::Input, In::LANES> x = converted<Word<typename L::Input, In::LANES> >(in.read());
        Sums sums = IN_REGISTERS == DISTANCE ? recent[0] : partial[fold];
        for (int pe = 0; pe < Out::LANES; pe++) {
#pragma HLS unroll
            wide_t sum = term.of(x.lane[pe], pe);
            for (int lane = pe + Out::LANES; lane < In::LANES; lane += Out::LANES) {
#pragma HLS unroll
                sum = Operation::of(sum, term.of(x.lane[lane], lane));
            }
            sums.set(pe, step == 0 ? sum : Operation::of(sum, sums.get(pe)));
        }
        for (int i = 1; i < IN_REGISTERS; i++) {
#pragma HLS unroll
            recent[i - 1] = recent[i];
        }
        recent[IN_REGISTERS - 1] = sums;
        if (IN_REGISTERS != DISTANCE) partial[fold] = sums;
        if (step == L::STEPS - 1) out.write(finished<L, Out>(sums, fold));
        if (advance<L::FOLDS>(fold)) advance<L::STEPS>(step);
        advance<L::STEPS * L::FOLDS>(word);
    }
}

template <class L>
struct PlainTerm {
    explicit PlainTerm(int) {}
    wide_t of(typename L::Input x, int) const { return x.to_int64(); }
};

template <class L>
struct WeightedTerm {
    const typename L::WeightWord weights;

    explicit WeightedTerm(int word) : weights(L::weights(word)) {}
    wide_t of(typename L::Input x, int lane) const { return product(x, weights[lane]); }
};

template <class L, class In, class Out>
void pool(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    per_channel<L, typename L::Operation, PlainTerm<L> >(in, out);
}

template <class L, class In, class Out>
void depthwise(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    per_channel<L, Add, WeightedTerm<L> >(in, out);
}

// Thresholds, requantization, a channelwise affine or a table: whatever the stage is.
template <class L, class In, class Out>
void elementwise(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    int fold = 0;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        out.write(finished<L, Out>(in.read(), fold));
        advance<L::FOLDS>(fold);
    }
}

// An operation on two streams, such as a residual sum.
template <class L, class Left, class Right, class Out>
void join(hls::stream<Left> &left, hls::stream<Right> &right, hls::stream<Out> &out) {
#pragma HLS inline
    int fold = 0;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        const Left a = left.read();
        const Right b = right.read();
        Word<typename L::Raw, Out::LANES> results;
        for (int pe = 0; pe < Out::LANES; pe++) {
#pragma HLS unroll
            results.set(pe, L::Operation::of(L::left(a.get(pe), fold, pe), L::right(b.get(pe), fold, pe)));
        }
        out.write(finished<L, Out>(results, fold));
        advance<L::FOLDS>(fold);
    }
}

// The indices of the Out::LANES greatest scores, by insertion. Equal scores keep their order.
template <class L, class In, class Out>
void label_select(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    Word<typename L::Score, Out::LANES> best;
    Word<typename L::Label, Out::LANES> labels;
    int fold = 0;

    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        const In scores = in.read();
        for (int pe = 0; pe < In::LANES; pe++) {
#pragma HLS unroll
            const int label = fold * In::LANES + pe;
            for (int place = Out::LANES - 1; place >= 0; place--) {
#pragma HLS unroll
                if (place >= label || scores.get(pe) > best.get(place)) {
                    const bool goes_higher = place > 0 && (place > label || scores.get(pe) > best.get(place - 1));
                    best.set(place, goes_higher ? best.get(place - 1) : scores.get(pe));
                    labels.set(place, goes_higher ? labels.get(place - 1) : label);
                }
            }
        }
        if (advance<L::FOLDS>(fold)) out.write(converted<Out>(labels));
    }
}

}  // namespace streaming

#endif
