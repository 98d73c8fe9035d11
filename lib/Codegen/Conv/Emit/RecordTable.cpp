//===- RecordTable.cpp - The packed constants of a kernel -----------------===//

#include "Emit/RecordTable.h"

using namespace mlir;
using namespace mlir::qopt::conv;

int64_t RecordTable::reserve(const Key &key, int64_t bytes, Fill fill) {
  if (auto found = slots.find(key); found != slots.end())
    return found->second.offset;
  int64_t align = std::min(bytes & -bytes, alignment);
  int64_t offset = llvm::alignTo(gapBegin, align);
  if (offset + bytes <= gapEnd) {
    gapBegin = offset + bytes;
  } else {
    offset = llvm::alignTo(end, align);
    if (offset - end > gapEnd - gapBegin) {
      gapBegin = end;
      gapEnd = offset;
    }
    end = offset + bytes;
  }
  slots.emplace(key, Slot{offset, std::move(fill)});
  return offset;
}

void RecordTable::setTail(std::function<int64_t(int64_t)> bytes, Fill fill) {
  getTailBytes = std::move(bytes);
  fillTail = std::move(fill);
}

Value RecordTable::getTail(KernelBuilder &b, Value record) {
  return b.advance(record, b.load(b.getI32Type(), record, kTailOffset));
}

void RecordTable::forEach(KernelBuilder &b, Value first, Value records,
                          function_ref<void(Value)> body) {
  Value record = first;
  b.repeat(records, record, [&] {
    Value size = b.load(b.getI32Type(), record, kSizeOffset);
    body(record);
    record = b.advance(record, size);
  });
}

DenseElementsAttr RecordTable::pack(MLIRContext *context) const {
  std::vector<char> bytes;
  int64_t tail = llvm::alignTo(end, alignment);
  for (int64_t record = 0; record < count; ++record) {
    int64_t size =
        llvm::alignTo(tail + (fillTail ? getTailBytes(record) : 0), alignment);
    bytes.resize(bytes.size() + size);
    char *start = &*(bytes.end() - size);
    ByteWriter(start + kSizeOffset).put(size, 4);
    ByteWriter(start + kTailOffset).put(tail, 4);
    for (const Slot &slot : llvm::make_second_range(slots)) {
      ByteWriter writer(start + slot.offset);
      slot.fill(record, writer);
    }
    if (ByteWriter writer(start + tail); fillTail)
      fillTail(record, writer);
  }
  auto type =
      RankedTensorType::get(std::ssize(bytes), IntegerType::get(context, 8));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}
