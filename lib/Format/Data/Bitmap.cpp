//===- Bitmap.cpp - The pixels of an image file ---------------------------===//

// Each format is read by a library of its own. Those that read them all may end
// the process, start threads or programs, or give wrong pixels without an
// error.

#include "Bitmap.h"

#include "qopt/Support/Limits.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/Endian.h"

#include <csetjmp>
#include <cstdio>
#include <gif_lib.h>
#include <jpeglib.h>
#include <spng.h>
#include <tiffio.h>
#include <webp/demux.h>

// This needs the configuration that jpeglib.h includes.
#include <jerror.h>

using namespace llvm;
using namespace mlir::qopt;

using Pixel = Bitmap::Pixel;

static constexpr auto kExifPrefix = StringLiteral::withInnerNUL("Exif\0\0");

static Error checkSize(int64_t width, int64_t height) {
  if (width <= 0 || height <= 0)
    return createStringError("it has no pixels");
  if (width > kMaxPixels / height)
    return createStringError("it has more than " + Twine(kMaxPixels) +
                             " pixels");
  return Error::success();
}

static Error allocate(Bitmap &bitmap, int64_t width, int64_t height) {
  if (Error error = checkSize(width, height))
    return error;
  bitmap.exactWidth = bitmap.width = width;
  bitmap.exactHeight = bitmap.height = height;
  bitmap.pixels.resize(width * height);
  return Error::success();
}

/// As in a viewer, EXIF data that makes no sense leaves the picture as it is.
static unsigned findOrientation(StringRef exif) {
  exif.consume_front(kExifPrefix);
  DataExtractor data(exif, /*IsLittleEndian=*/exif.starts_with("II"),
                     /*AddressSize=*/4);
  uint64_t offset = 4;
  offset = data.getU32(&offset);
  // An entry has a tag, a type, a count and a value.
  for (unsigned left = data.getU16(&offset); left > 0; --left, offset += 12)
    if (uint64_t tag = offset, value = offset + 8;
        data.getU16(&tag) == TIFFTAG_ORIENTATION)
      return data.getU16(&value);
  return ORIENTATION_TOPLEFT;
}

namespace {
/// A file in memory, for the libraries that read through callbacks.
struct Stream {
  size_t read(void *buffer, size_t size) {
    StringRef part = file.substr(position, size);
    copy(part, static_cast<char *>(buffer));
    position += part.size();
    return part.size();
  }

  StringRef file;
  uint64_t position = 0;
};
} // namespace

//===----------------------------------------------------------------------===//
// JPEG
//===----------------------------------------------------------------------===//

namespace {
class JpegReader {
public:
  JpegReader() {
    info.client_data = this;
    info.err = jpeg_std_error(&errors);
    errors.error_exit = fail;
    // libjpeg only warns of lost pixels, and makes them up. Its other warnings
    // are of quirks that cameras have.
    errors.emit_message = [](j_common_ptr common, int) {
      if (is_contained({JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE,
                        JWRN_MUST_RESYNC},
                       common->err->msg_code))
        fail(common);
    };
  }
  ~JpegReader() { jpeg_destroy_decompress(&info); }

  /// Runs calls of libjpeg, which leaves them by a jump if it fails. So `calls`
  /// must hold nothing with a destructor.
  Error attempt(function_ref<void()> calls) {
    if (setjmp(onError))
      return createStringError(Twine(message));
    calls();
    return Error::success();
  }

  jpeg_decompress_struct info = {};

private:
  [[noreturn]] static void fail(j_common_ptr common) {
    auto *self = static_cast<JpegReader *>(common->client_data);
    common->err->format_message(common, self->message);
    std::longjmp(self->onError, 1);
  }

  jpeg_error_mgr errors;
  std::jmp_buf onError;
  char message[JMSG_LENGTH_MAX];
};
} // namespace

/// Adobe's programs store 255 for no ink, and say so with a marker.
static void convertInks(MutableArrayRef<Pixel> pixels, bool isInverted) {
  auto getLight = [&](uint8_t ink) { return isInverted ? ink : 255 - ink; };
  for (Pixel &pixel : pixels) {
    for (int channel : {0, 1, 2})
      pixel[channel] =
          (getLight(pixel[channel]) * getLight(pixel[3]) + 127) / 255;
    pixel[3] = 255;
  }
}

static Error decodeJpeg(StringRef file, double leastSide, Bitmap &bitmap) {
  JpegReader reader;
  jpeg_decompress_struct &info = reader.info;
  if (Error error = reader.attempt([&] {
        jpeg_create_decompress(&info);
        jpeg_mem_src(&info, file.bytes_begin(), file.size());
        jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
        jpeg_read_header(&info, /*require_image=*/TRUE);
      }))
    return error;
  if (Error error = checkSize(info.image_width, info.image_height))
    return error;

  bool hasInks = info.out_color_space == JCS_CMYK;
  info.out_color_space = hasInks ? JCS_CMYK : JCS_EXT_RGBA;
  info.scale_denom = bit_floor<unsigned>(std::clamp(
      std::min(info.image_width, info.image_height) / leastSide, 1.0, 8.0));
  if (Error error = reader.attempt([&] { jpeg_start_decompress(&info); }))
    return error;
  if (Error error = allocate(bitmap, info.output_width, info.output_height))
    return error;
  if (Error error = reader.attempt([&] {
        while (info.output_scanline < info.output_height) {
          JSAMPROW row =
              bitmap.pixels[info.output_scanline * bitmap.width].data();
          jpeg_read_scanlines(&info, &row, 1);
        }
      }))
    return error;

  if (hasInks)
    convertInks(bitmap.pixels, info.saw_Adobe_marker);
  bitmap.exactWidth = double(info.image_width) / info.scale_denom;
  bitmap.exactHeight = double(info.image_height) / info.scale_denom;
  for (auto *marker = info.marker_list; marker; marker = marker->next)
    if (StringRef data = toStringRef({marker->data, marker->data_length});
        data.starts_with(kExifPrefix)) {
      bitmap.orientation = findOrientation(data);
      break;
    }
  return Error::success();
}

//===----------------------------------------------------------------------===//
// PNG, WebP and GIF
//===----------------------------------------------------------------------===//

static Error decodePng(StringRef file, double, Bitmap &bitmap) {
  spng_ctx *png = spng_ctx_new(0);
  scope_exit close([&] { spng_ctx_free(png); });
  spng_set_png_buffer(png, file.data(), file.size());
  spng_ihdr header;
  if (int code = spng_get_ihdr(png, &header))
    return createStringError(Twine(spng_strerror(code)));
  if (Error error = allocate(bitmap, header.width, header.height))
    return error;
  if (int code = spng_decode_image(png, bitmap.pixels.data(),
                                   bitmap.pixels.size() * sizeof(Pixel),
                                   SPNG_FMT_RGBA8, SPNG_DECODE_TRNS))
    return createStringError(Twine(spng_strerror(code)));
  if (spng_exif exif; spng_get_exif(png, &exif) == SPNG_OK)
    bitmap.orientation = findOrientation({exif.data, exif.length});
  return Error::success();
}

static Error decodeWebP(StringRef file, double, Bitmap &bitmap) {
  int width, height;
  if (!WebPGetInfo(file.bytes_begin(), file.size(), &width, &height))
    return createStringError("the header is damaged");
  if (Error error = allocate(bitmap, width, height))
    return error;
  // The decoder of animations also reads stills, and gives RGBA by default.
  WebPData data = {file.bytes_begin(), file.size()};
  WebPAnimDecoder *webp = WebPAnimDecoderNew(&data, nullptr);
  scope_exit close([&] { WebPAnimDecoderDelete(webp); });
  uint8_t *frame;
  if (int time; !WebPAnimDecoderGetNext(webp, &frame, &time))
    return createStringError("the data is damaged or ends early");
  std::memcpy(bitmap.pixels.data(), frame,
              bitmap.pixels.size() * sizeof(Pixel));
  if (WebPChunkIterator exif;
      WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(webp), "EXIF", 1, &exif)) {
    bitmap.orientation =
        findOrientation(toStringRef({exif.chunk.bytes, exif.chunk.size}));
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return Error::success();
}

static Error decodeGif(StringRef file, double, Bitmap &bitmap) {
  auto fail = [](int code) {
    const char *message = GifErrorString(code);
    return createStringError(Twine(message ? message : "the data is damaged"));
  };
  auto read = [](GifFileType *gif, GifByteType *buffer, int size) -> int {
    return static_cast<Stream *>(gif->UserData)->read(buffer, size);
  };
  Stream stream{file};
  int code = 0;
  GifFileType *gif = DGifOpen(&stream, read, &code);
  if (!gif)
    return fail(code);
  scope_exit close([&] { DGifCloseFile(gif, nullptr); });
  if (DGifSlurp(gif) != GIF_OK || gif->ImageCount == 0)
    return fail(gif->Error);

  // The first frame may cover less than the screen, or more.
  const GifImageDesc &frame = gif->SavedImages->ImageDesc;
  if (Error error =
          allocate(bitmap, std::max(gif->SWidth, frame.Left + frame.Width),
                   std::max(gif->SHeight, frame.Top + frame.Height)))
    return error;
  const ColorMapObject *map = frame.ColorMap ? frame.ColorMap : gif->SColorMap;
  if (!map)
    return fail(D_GIF_ERR_NO_COLOR_MAP);
  std::array<Pixel, 256> palette = {};
  for (auto [pixel, color] :
       zip(palette, ArrayRef(map->Colors, map->ColorCount)))
    pixel = {color.Red, color.Green, color.Blue, 255};
  if (GraphicsControlBlock control;
      DGifSavedExtensionToGCB(gif, 0, &control) == GIF_OK &&
      control.TransparentColor != NO_TRANSPARENT_COLOR)
    palette[control.TransparentColor][3] = 0;
  const GifByteType *index = gif->SavedImages->RasterBits;
  for (int y = frame.Top; y < frame.Top + frame.Height; ++y)
    for (int x = frame.Left; x < frame.Left + frame.Width; ++x)
      bitmap.pixels[y * bitmap.width + x] = palette[*index++];
  return Error::success();
}

//===----------------------------------------------------------------------===//
// TIFF
//===----------------------------------------------------------------------===//

/// Keeps the first error in `problem`, and prints nothing.
static TIFF *openTiff(Stream &stream, std::string &problem) {
  auto note = [](TIFF *, void *text, const char *, const char *format,
                 va_list arguments) {
    if (auto *first = static_cast<std::string *>(text);
        first && first->empty()) {
      char message[256];
      std::vsnprintf(message, sizeof(message), format, arguments);
      *first = message;
    }
    return 1;
  };
  auto read = [](thandle_t handle, void *buffer, tmsize_t size) -> tmsize_t {
    return static_cast<Stream *>(handle)->read(buffer, size);
  };
  auto write = [](thandle_t, void *, tmsize_t) -> tmsize_t { return -1; };
  auto seek = [](thandle_t handle, toff_t offset, int origin) -> toff_t {
    auto &[file, position] = *static_cast<Stream *>(handle);
    return position = offset + (origin == SEEK_CUR   ? position
                                : origin == SEEK_END ? file.size()
                                                     : 0);
  };
  auto close = [](thandle_t) { return 0; };
  auto size = [](thandle_t handle) -> toff_t {
    return static_cast<Stream *>(handle)->file.size();
  };
  TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
  scope_exit release([&] { TIFFOpenOptionsFree(options); });
  TIFFOpenOptionsSetErrorHandlerExtR(options, note, &problem);
  TIFFOpenOptionsSetWarningHandlerExtR(options, note, nullptr);
  return TIFFClientOpenExt("image", "r", &stream, read, write, seek, close,
                           size, nullptr, nullptr, options);
}

static Error decodeTiff(StringRef file, double, Bitmap &bitmap) {
  Stream stream{file};
  std::string problem;
  TIFF *tiff = openTiff(stream, problem);
  if (!tiff)
    return createStringError(problem);
  scope_exit close([&] { TIFFClose(tiff); });
  uint32_t width = 0, height = 0;
  uint16_t orientation = ORIENTATION_TOPLEFT;
  TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(tiff, TIFFTAG_ORIENTATION, &orientation);
  if (Error error = allocate(bitmap, width, height))
    return error;

  // libtiff multiplies the colors by alpha, unless it thinks that they are.
  uint16_t extras = 0, *kinds = nullptr, multiplied = EXTRASAMPLE_ASSOCALPHA;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds) &&
      extras == 1 && *kinds == EXTRASAMPLE_UNASSALPHA)
    TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &multiplied);
  // It can mirror but not turn, so it is asked for the stored orientation.
  bitmap.orientation = orientation;
  std::vector<uint32_t> words(bitmap.pixels.size());
  if (!TIFFReadRGBAImageOriented(tiff, width, height, words.data(), orientation,
                                 /*stop_on_error=*/1))
    return createStringError(problem);
  for (auto [pixel, word] : zip_equal(bitmap.pixels, words))
    support::endian::write32le(pixel.data(), word);
  return Error::success();
}

//===----------------------------------------------------------------------===//
// BMP
//===----------------------------------------------------------------------===//

/// Returns the bits of `word` under `mask`, stretched to a byte.
static uint8_t extractChannel(uint32_t word, uint32_t mask) {
  return mask ? uint64_t{word & mask} * 255 / mask : 255;
}

/// This format has no library of its own, and hardly needs one.
static Error decodeBmp(StringRef file, double, Bitmap &bitmap) {
  enum Compression { None = 0, BitFields = 3 };
  DataExtractor data(file, /*IsLittleEndian=*/true, /*AddressSize=*/4);
  auto get = [&](uint64_t offset, uint32_t bytes = 4) -> uint32_t {
    return data.getUnsigned(&offset, bytes);
  };
  uint64_t start = get(10), headerBytes = get(14);
  int64_t width = int32_t(get(18)), signedHeight = int32_t(get(22));
  int64_t height = std::abs(signedHeight);
  unsigned depth = get(28, 2), compression = get(30);
  if (headerBytes < 40 || !is_contained({1u, 4u, 8u, 16u, 24u, 32u}, depth) ||
      (compression != None && compression != BitFields))
    return createStringError("only uncompressed Windows bitmaps are supported");
  uint64_t rowBytes = alignTo(width * depth, 32) / 8;
  if (Error error = allocate(bitmap, width, height))
    return error;
  if (!data.isValidOffsetForDataOfSize(start, rowBytes * height))
    return createStringError("the data ends early");

  std::array<uint32_t, 4> masks = {0xff0000, 0xff00, 0xff, 0};
  if (compression == BitFields)
    masks = {get(54), get(58), get(62), headerBytes >= 56 ? get(66) : 0};
  else if (depth == 16)
    masks = {0x7c00, 0x3e0, 0x1f, 0};
  for (int64_t y = 0; y < height; ++y) {
    // Rows go upward, unless the height is negative.
    const uint8_t *row = file.bytes_begin() + start +
                         rowBytes * (signedHeight < 0 ? y : height - 1 - y);
    for (int64_t x = 0, bit = 0; x < width; ++x, bit += depth) {
      uint32_t word = 0;
      for (unsigned byte = 0; byte * 8 < depth; ++byte)
        word |= uint32_t{row[bit / 8 + byte]} << byte * 8;
      if (depth <= 8) {
        uint32_t index = word >> (8 - depth - bit % 8) & ((1 << depth) - 1);
        word = get(14 + headerBytes + 4 * uint64_t{index});
      }
      transform(masks, bitmap.pixels[y * width + x].begin(),
                [&](uint32_t mask) { return extractChannel(word, mask); });
    }
  }
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Any format
//===----------------------------------------------------------------------===//

namespace {
struct Format {
  StringRef name;
  Error (*decode)(StringRef file, double leastSide, Bitmap &bitmap);
};
} // namespace

static std::optional<Format> identify(StringRef file) {
  if (file.starts_with("\xff\xd8\xff"))
    return Format{"JPEG", decodeJpeg};
  if (file.starts_with("\x89PNG"))
    return Format{"PNG", decodePng};
  if (file.starts_with("RIFF") && file.substr(8, 4) == "WEBP")
    return Format{"WebP", decodeWebP};
  if (file.starts_with("GIF87a") || file.starts_with("GIF89a"))
    return Format{"GIF", decodeGif};
  // A byte order, and the number of TIFF or of BigTIFF.
  for (const char *magic : {"II*\0", "MM\0*", "II+\0", "MM\0+"})
    if (file.starts_with({magic, 4}))
      return Format{"TIFF", decodeTiff};
  // Text may start with these letters too, but has no zero.
  if (file.starts_with("BM") && file.take_front(16).contains('\0'))
    return Format{"BMP", decodeBmp};
  return std::nullopt;
}

bool Bitmap::recognize(StringRef start) { return identify(start).has_value(); }

Expected<Bitmap> Bitmap::decode(StringRef file, double leastSide) {
  std::optional<Format> format = identify(file);
  if (!format)
    return createStringError("not a " + kImageFormats + " image");
  Bitmap bitmap;
  if (Error error = format->decode(file, leastSide, bitmap))
    return createStringError("cannot read this " + format->name +
                             " image: " + toString(std::move(error)));
  return bitmap;
}
