// Crop, flip, normalize, transpose and pad in one pass. plan.py defines the windows.
#include "indexing.cuh"

constexpr int kRank = 5, kLast = kRank - 1;

struct Window {
  i64 offset, strides[kRank], begin[kRank], end[kRank];
};

// The fill stays float32 until the kernel converts it; a 16-bit value made on the host has been
// a source of wrong padding.
struct Channel {
  double mean, factor;
  float fill;
};

struct Image {
  i64 packs, sample_size;
  i64 window_step, channel_step;  // 0 where one entry serves all
  i64 channel_axis;
  Divisor shape[kRank];  // the last counts packs
};

template <typename Out, typename Float> DEVICE Out saturated(Float value) {
  if constexpr (is_floating<Out>) return narrow<Out>(value);
  else return clamp_to<Out>(rint(value));
}

template <typename Out, typename In> DEVICE Out normalized(In x, Channel channel, double shift) {
  using Float = Choose<is_same<In, int>, double, float>;  // whichever holds every pixel exactly
  const Float centred = Float(widen(x)) - Float(channel.mean);
  return saturated<Out>(fma(centred, Float(channel.factor), Float(shift)));
}

template <int Width, typename In, typename Out>
DEVICE void transform(const In* __restrict__ x, Out* __restrict__ out, const Window* windows,
                      const Channel* channels, double shift, const Image& image) {
  GRID_STRIDE (pack, image.packs) {
    i64 sample = pack, index[kRank];
    EACH (i, kRank) index[kLast - i] = image.shape[kLast - i].peel(sample);
    const Window& window = windows[sample * image.window_step];

    i64 row = sample * image.sample_size + window.offset, row_channel = 0;
    bool row_inside = true;
    EACH (axis, kLast) {
      row_inside &= window.begin[axis] <= index[axis] && index[axis] < window.end[axis];
      row += (index[axis] - window.begin[axis]) * window.strides[axis];
      if (axis == image.channel_axis) row_channel = index[axis];
    }
    const i64 begin = window.begin[kLast], end = window.end[kLast], stride = window.strides[kLast];
    Pack<Out, Width> result;
    EACH (lane, Width) {
      const i64 column = index[kLast] * Width + lane;
      const Channel& channel =
          channels[(image.channel_axis == kLast ? column : row_channel) * image.channel_step];
      result[lane] = row_inside && begin <= column && column < end
                         ? normalized<Out>(x[row + (column - begin) * stride], channel, shift)
                         : saturated<Out>(channel.fill);
    }
    store(out + pack * Width, result);
  }
}

// Any window of any input; `x_type` counts along INPUT_DTYPES.
template <typename Out, int Width>
__global__ void __launch_bounds__(kBlock)
    any_window(const void* x, int x_type, Out* out, const Window* windows, const Channel* channels,
               double shift, Image image) {
  with_type<unsigned char, short, unsigned short, int, __half, float>(x_type, [&](auto in) {
    transform<Width>(static_cast<const decltype(in)*>(x), out, windows, channels, shift, image);
  });
}

constexpr int kColours = 3, kPaddedColours = 4;

// `Count` bytes from any address, by whole words: a load for each byte would keep the cache too
// busy to reach the bandwidth of memory. No word is read that holds none of the bytes.
template <int Count> struct Bytes {
  static constexpr int kWords = Count / 4;
  unsigned words[kWords + 1];

  DEVICE Bytes(const unsigned* __restrict__ base, i64 offset) {
    const int skew = offset & 3;
    EACH (word, kWords) words[word] = base[(offset >> 2) + word];
    words[kWords] = skew ? base[(offset >> 2) + kWords] : 0;
    EACH (word, kWords) words[word] = __funnelshift_r(words[word], words[word + 1], 8 * skew);
  }

  DEVICE unsigned char operator[](int byte) const { return words[byte / 4] >> 8 * (byte % 4); }
};

template <int Channels, typename Out, int Width>
DEVICE void store_interleaved(Out* out, const Pack<Out, Width> (&planes)[kPaddedColours]) {
  EACH (part, Channels) {
    Pack<Out, Width> pack;
    EACH (lane, Width) {
      const int element = part * Width + lane;
      pack[lane] = planes[element % Channels][element / Channels];
    }
    store(out + part * Width, pack);
  }
}

// The usual case: crops that lie inside 8-bit RGB images. A thread takes a pack's worth of pixels
// in all their channels. The output is planes or pixels, of three channels or padded to four.
template <typename Out>
__global__ void __launch_bounds__(kBlock)
    rgb_crops(const void* x, Out* __restrict__ out, const Window* __restrict__ windows,
              const Channel* __restrict__ channels, double shift, Image image) {
  constexpr int kWidth = kFullWidth<Out>;
  const bool planar = image.channel_axis != kLast;
  const Divisor& rows = planar ? image.shape[kLast - 1] : image.shape[kLast - 2];
  const Divisor& columns = planar ? image.shape[kLast] : image.shape[kLast - 1];
  const int count = planar ? image.shape[kLast - 2].value : image.shape[kLast].value;

  GRID_STRIDE (pack, image.packs) {
    i64 sample = pack;
    const i64 column = columns.peel(sample) * kWidth, row = rows.peel(sample);
    const Window& window = windows[sample * image.window_step];
    const i64 down = window.strides[kLast - 2 + planar],
              across = window.strides[kLast - 1 + planar];
    const bool mirrored = across < 0;
    const i64 lowest = window.offset + row * down + (column + mirrored * (kWidth - 1)) * across;
    const Bytes<kColours * kWidth> bytes(static_cast<const unsigned*>(x),
                                         sample * image.sample_size + lowest);

    Pack<Out, kWidth> planes[kPaddedColours];
    EACH (colour, kColours) {
      const Channel channel = channels[colour * image.channel_step];
      EACH (lane, kWidth) {
        const unsigned char pixel = mirrored ? bytes[(kWidth - 1 - lane) * kColours + colour]
                                             : bytes[lane * kColours + colour];
        planes[colour][lane] = normalized<Out>(pixel, channel, shift);
      }
    }
    planes[kColours] =
        repeat<kWidth>(saturated<Out>(channels[(count - 1) * image.channel_step].fill));

    if (planar) {
      const i64 plane = rows.value * columns.value;
      Out* first = out + (pack + sample * (count - 1) * plane) * kWidth;
      EACH (colour, kPaddedColours) {
        if (colour < count) store(first + colour * plane * kWidth, planes[colour]);
      }
    } else if (count == kColours) {
      store_interleaved<kColours>(out + pack * kColours * kWidth, planes);
    } else {
      store_interleaved<kPaddedColours>(out + pack * kPaddedColours * kWidth, planes);
    }
  }
}
