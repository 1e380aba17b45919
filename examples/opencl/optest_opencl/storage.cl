// Loads and stores for every dtype. The dtype is an argument, so one build serves them all.
// float16 is storage only: vload_half and vstore_half need no cl_khr_fp16.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

enum { F64, F32, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, BOOL };

double load_real(global const void *data, long i, int type) {
    switch (type) {
    case F64: return ((global const double *)data)[i];
    case F32: return ((global const float *)data)[i];
    case F16: return vload_half(i, (global const half *)data);
    default: return as_float((uint)((global const ushort *)data)[i] << 16);
    }
}

// Truncates to float and sets the last bit if anything was lost. Rounding that to 16 bits gives
// what rounding the double would; a plain conversion could create a tie.
float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(value)) return nearest;
    return as_float((as_uint(nearest) - (fabs(nearest) > fabs(value))) | 1);
}

ushort bfloat16_bits(float value) {
    uint bits = as_uint(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties to even
}

void store_real(global void *data, long i, int type, double value) {
    switch (type) {
    case F64: ((global double *)data)[i] = value; break;
    case F32: ((global float *)data)[i] = (float)value; break;
    case F16: vstore_half_rte(round_to_odd(value), i, (global half *)data); break;
    default: ((global ushort *)data)[i] = bfloat16_bits(round_to_odd(value));
    }
}

// The value's 64 bits, sign-extended where its type is signed.
ulong load_integer(global const void *data, long i, int type) {
    switch (type) {
    case I8: return ((global const char *)data)[i];
    case I16: return ((global const short *)data)[i];
    case I32: return ((global const int *)data)[i];
    case U8: return ((global const uchar *)data)[i];
    case U16: return ((global const ushort *)data)[i];
    case U32: return ((global const uint *)data)[i];
    case BOOL: return ((global const uchar *)data)[i] != 0;
    default: return ((global const ulong *)data)[i];
    }
}

void store_integer(global void *data, long i, int type, ulong bits) {
    switch (type) {
    case I8: case U8: ((global uchar *)data)[i] = bits; break;
    case I16: case U16: ((global ushort *)data)[i] = bits; break;
    case I32: case U32: ((global uint *)data)[i] = bits; break;
    case BOOL: ((global uchar *)data)[i] = bits != 0; break;
    default: ((global ulong *)data)[i] = bits;
    }
}
