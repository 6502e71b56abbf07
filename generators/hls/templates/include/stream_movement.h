// The streaming layers that only move elements. A frame takes L::CYCLES passes of one pipelined loop.
#ifndef STREAM_MOVEMENT_H
#define STREAM_MOVEMENT_H

#include "stream_types.h"

namespace streaming {

template <class L, class In, class First, class Second>
void duplicate(hls::stream<In> &in, hls::stream<First> &first, hls::stream<Second> &second) {
#pragma HLS inline
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        const In x = in.read();
        first.write(converted<First>(x));
        second.write(converted<Second>(x));
    }
}

// Takes a run of words from each input in turn.
template <class L, class First, class Second, class Out>
void concatenate(hls::stream<First> &first, hls::stream<Second> &second, hls::stream<Out> &out) {
#pragma HLS inline
    int word = 0;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        out.write(word < L::FIRST_WORDS ? converted<Out>(first.read()) : converted<Out>(second.read()));
        advance<L::FIRST_WORDS + L::SECOND_WORDS>(word);
    }
}

// Keeps a range of each run of words, and drops the others.
template <class L, class In, class Out>
void select_range(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    int word = 0;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        const In x = in.read();
        if (word >= L::FIRST_WORD && word < L::END_WORD) out.write(converted<Out>(x));
        advance<L::RUN_WORDS>(word);
    }
}

// Regroups words of any width into words of any other. L::UNIT lanes, which divide both, always stay together.
// Words shift in at the top, and a multiplexer picks each output, so that no index depends on a variable.
template <class L, class In, class Out>
struct Regrouper {
    static const int IN = In::LANES / L::UNIT, OUT = Out::LANES / L::UNIT, HELD = In::LANES + Out::LANES - L::UNIT;
    Word<typename Out::Element, HELD> held;
    int units = 0, cycle = 0;

    bool reads() const { return units < OUT && cycle < L::READING_CYCLES; }

    // One pass, in which x counts only if it reads. Returns whether y is to be written.
    bool pass(const In &x, Out &y) {
#pragma HLS inline
        if (units < OUT) {
            for (int i = 0; i < HELD; i++) {
#pragma HLS unroll
                held.set(i, i + In::LANES < HELD ? held.get(i + In::LANES) : x.get(i + In::LANES - HELD));
            }
            units += IN;
        }
        const bool writes = units >= OUT;
        if (writes) units -= OUT;
        for (int spare = 0; spare < IN; spare++) {
#pragma HLS unroll
            if (spare != 0 && spare != units) continue;
            for (int i = 0; i < Out::LANES; i++) {
#pragma HLS unroll
                y.lane[i] = held.lane[(IN - 1 - spare) * L::UNIT + i];
            }
        }
        if (advance<L::CYCLES>(cycle)) units = 0;  // What is left is the padding of a port's last word.
        return writes;
    }
};

template <class L, class In, class Out>
void width_converter(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    Regrouper<L, In, Out> regrouper;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        Out y;
        if (regrouper.pass(regrouper.reads() ? in.read() : In(), y)) out.write(y);
    }
}

template <class L, class Beat, class Out>
void input_port(hls::stream<Beat> &in, hls::stream<Out> &out) {
#pragma HLS inline
    typedef typename L::Port In;
    Regrouper<L, In, Out> regrouper;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        Out y;
        if (regrouper.pass(regrouper.reads() ? from_beat<In>(in.read()) : In(), y)) out.write(y);
    }
}

template <class L, class In, class Beat>
void output_port(hls::stream<In> &in, hls::stream<Beat> &out) {
#pragma HLS inline
    typedef Word<typename In::Element, L::Port::LANES> Out;
    Regrouper<L, In, Out> regrouper;
    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        Out y;
        if (regrouper.pass(regrouper.reads() ? in.read() : In(), y)) {
            out.write(to_beat<Beat>(converted<typename L::Port>(y), regrouper.cycle == 0, L::LAST_BYTES));
        }
    }
}

// Repeats each pixel, and then each row.
template <class L, class In, class Out>
void upsample(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    Out row[L::WIDTH * L::FOLDS];
#pragma HLS aggregate variable=row compact=bit
    int fold = 0, pixel_repeat = 0, x = 0, row_repeat = 0;

    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        Out word;
        if (row_repeat == 0 && pixel_repeat == 0) {
            word = converted<Out>(in.read());
            row[x * L::FOLDS + fold] = word;
        } else {
            word = row[x * L::FOLDS + fold];
        }
        out.write(word);
        if (advance<L::FOLDS>(fold) && advance<L::PIXEL_REPEATS>(pixel_repeat) && advance<L::WIDTH>(x)) {
            advance<L::ROW_REPEATS>(row_repeat);
        }
    }
}

// How many pixels of an image must have come in for the window with this corner. `top` counts in pixels, not in rows.
template <class L>
int pixels_needed(int top, int left) {
#pragma HLS inline
    const int DOWN = (L::KERNEL_Y - 1) * L::DILATION_Y * L::INPUT_X, ACROSS = (L::KERNEL_X - 1) * L::DILATION_X;
    return clamp(top + DOWN, 0, (L::INPUT_Y - 1) * L::INPUT_X) + clamp(left + ACROSS, 0, L::INPUT_X - 1) + 1;
}

// Writes the pixels of each window. While one window goes out, those that the next one lacks come into a ring buffer.
// Vertical positions count in pixels, so what one pass hands to the next needs only additions.
template <class L, class In, class Out>
void sliding_window(hls::stream<In> &in, hls::stream<Out> &out) {
#pragma HLS inline
    typedef Word<typename Out::Element, In::LANES> Pixel;
    const int TAPS = Out::LANES / In::LANES, PIXELS = L::INPUT_Y * L::INPUT_X, TOP = -L::PAD_Y * L::INPUT_X;
    Pixel ring[L::BUFFERED_PIXELS * L::FOLDS];
#pragma HLS aggregate variable=ring compact=bit
#pragma HLS bind_storage variable=ring type=ram_1wnr
    int loaded = 0, load_fold = 0, head = 0, head_word = 0;              // What has come in, and where the next goes.
    int next_y = 0, next_x = 0, next_top = TOP, next_left = -L::PAD_X;  // The window that is being loaded for.
    int needed = pixels_needed<L>(next_top, next_left);
    int top = 0, left = 0, tap_y = 0, tap_x = 0, down = 0, across = 0, fold = 0;  // The window that is going out.
    bool writing = false;

    EACH_PASS(L::CYCLES) {
#pragma HLS pipeline II=1 style=flp
        if (writing) {
            Out word;
            const int this_fold = fold;
            const bool pixel_done = advance<L::FOLDS>(fold);
            for (int tap = 0; tap < TAPS; tap++) {
#pragma HLS unroll
                const int y = top + down, x = left + across;
                const bool inside = y >= 0 && y < PIXELS && x >= 0 && x < L::INPUT_X;
                const int slot = inside ? head - (loaded - (y + x)) : 0;
                const Pixel pixel = ring[(slot < 0 ? slot + L::BUFFERED_PIXELS : slot) * L::FOLDS + this_fold];
                for (int i = 0; i < In::LANES; i++) {
#pragma HLS unroll
                    word.set(tap * In::LANES + i, inside ? pixel.get(i) : wide_t(L::FILL));
                }
                if (!pixel_done) continue;
                across += L::DILATION_X;
                if (advance<L::KERNEL_X>(tap_x)) {
                    writing = !advance<L::KERNEL_Y>(tap_y);
                    across = 0;
                    down = writing ? down + L::DILATION_Y * L::INPUT_X : 0;
                }
            }
            out.write(word);
        }
        if (loaded < needed) {
            ring[head_word] = converted<Pixel>(in.read());
            advance<L::BUFFERED_PIXELS * L::FOLDS>(head_word);
            if (advance<L::FOLDS>(load_fold)) {
                advance<L::BUFFERED_PIXELS>(head);
                loaded++;
            }
        }
        if (!writing && loaded >= needed) {
            top = next_top;
            left = next_left;
            writing = next_y < L::OUTPUT_Y;
            if (!writing) {  // The next image.
                loaded = next_y = 0;
                next_top = TOP;
            } else if (advance<L::OUTPUT_X>(next_x)) {
                next_y++;
                next_top += L::STRIDE_Y * L::INPUT_X;
                next_left = -L::PAD_X;
            } else {
                next_left += L::STRIDE_X;
            }
            needed = next_y == L::OUTPUT_Y ? PIXELS : pixels_needed<L>(next_top, next_left);
        }
    }
}

}  // namespace streaming

#endif
