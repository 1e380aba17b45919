// `low` and `high` are the limits of an integer target.

ulong real_to_integer(double value, long low, ulong high, int saturate) {
    value = saturate ? rint(value) : trunc(value);
    if (isnan(value)) return 0;
    if (value <= (double)low) return low;
    if (value >= (double)high) return high;
    return value < 0 ? (ulong)(long)value : (ulong)value;
}

// For a target narrower than double, the 11 bits that a double may lack are folded into the next
// one. The conversion is then exact, and the store is the only rounding.
double integer_to_real(ulong magnitude, int target) {
    if (target != F64 && magnitude >> 53 && magnitude & 0x7ff)
        magnitude = magnitude >> 11 << 11 | 0x800;
    return (double)magnitude;
}

kernel void cast(global void *out, int target, global const void *x, int source,
                 long low, ulong high, int saturate) {
    long i = get_global_id(0);
    if (source <= BF16) {
        double value = load_real(x, i, source);
        if (target <= BF16) store_real(out, i, target, value);
        else if (target == BOOL) store_integer(out, i, target, value != 0);
        else store_integer(out, i, target, real_to_integer(value, low, high, saturate));
        return;
    }
    ulong bits = load_integer(x, i, source);
    bool negative = source <= I64 && (long)bits < 0;
    if (target <= BF16) {
        double magnitude = integer_to_real(negative ? -bits : bits, target);
        store_real(out, i, target, negative ? -magnitude : magnitude);
        return;
    }
    if (saturate && target != BOOL) bits = negative ? max((long)bits, low) : min(bits, high);
    store_integer(out, i, target, bits);
}
