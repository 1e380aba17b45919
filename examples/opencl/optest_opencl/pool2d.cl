// An image batch is (outer, height, width, inner): inner is 1 in NCHW and the channels in NHWC.
// The host works out the windows. For each axis it passes a row per output position.

typedef struct { long start, stop, divisor; } Window;
typedef struct { long outer, row, column, inner; } Position;

Position position(long index, long height, long width, long inner) {
    long pixel = index / inner;
    return (Position){pixel / width / height, pixel / width % height, pixel % width, index % inner};
}

long offset(Position at, long row, long column, long height, long width, long inner) {
    return ((at.outer * height + row) * width + column) * inner + at.inner;
}

#define GEOMETRY long height, long width, long out_height, long out_width, long inner, \
    global const Window *rows, global const Window *columns

// For each window, the offset in x of its first NaN, or else of its first maximum.
kernel void find_maxima(global long *winners, global const void *x, int type, GEOMETRY) {
    Position at = position(get_global_id(0), out_height, out_width, inner);
    long winner = -1;
    double best = 0;
    for (long row = rows[at.row].start; row < rows[at.row].stop; row++)
        for (long column = columns[at.column].start; column < columns[at.column].stop; column++) {
            long i = offset(at, row, column, height, width, inner);
            double value = load_real(x, i, type);
            if (winner < 0 || value > best || (isnan(value) && !isnan(best))) {
                winner = i;
                best = value;
            }
        }
    winners[get_global_id(0)] = winner;
}

kernel void gather(global void *out, global const void *x, int type, global const long *winners) {
    store_real(out, get_global_id(0), type, load_real(x, winners[get_global_id(0)], type));
}

kernel void average(global void *out, global const void *x, int type, GEOMETRY) {
    Position at = position(get_global_id(0), out_height, out_width, inner);
    double sum = 0;
    for (long row = rows[at.row].start; row < rows[at.row].stop; row++)
        for (long column = columns[at.column].start; column < columns[at.column].stop; column++)
            sum += load_real(x, offset(at, row, column, height, width, inner), type);
    double divisor = (double)rows[at.row].divisor * columns[at.column].divisor;
    store_real(out, get_global_id(0), type, sum / divisor);
}

// Each input element collects from the windows that hold it, so no atomics are needed.
// `row_users` and `column_users` give those windows as (first, past the last).
// `winners` is null for average pooling.
kernel void backward(global void *grad, global const void *grad_out, int type, GEOMETRY,
                     global const long2 *row_users, global const long2 *column_users,
                     global const long *winners) {
    long self = get_global_id(0);
    Position at = position(self, height, width, inner);
    long2 down = row_users[at.row], across = column_users[at.column];
    double sum = 0;
    for (long row = down.x; row < down.y; row++)
        for (long column = across.x; column < across.y; column++) {
            long i = offset(at, row, column, out_height, out_width, inner);
            double share = load_real(grad_out, i, type);
            if (!winners) sum += share / ((double)rows[row].divisor * columns[column].divisor);
            else if (winners[i] == self) sum += share;
        }
    store_real(grad, self, type, sum);
}
