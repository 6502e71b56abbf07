// A stand-in for Vitis's AXI-Stream word, with the signals that the ports use. Keep it off Vitis's include path.
#ifndef SIM_AP_AXI_SDATA_H
#define SIM_AP_AXI_SDATA_H

#include <ap_int.h>

template <int BITS, int USER_BITS, int ID_BITS, int DEST_BITS>
struct ap_axiu {
    ap_uint<BITS> data;
    ap_uint<BITS / 8> keep, strb;
    ap_uint<1> last;
};

#endif
